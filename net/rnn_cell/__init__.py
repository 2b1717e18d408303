"""Recurrent cells, and functions that run the usual ones over a sequence."""

from netbrew.net.attention import AttentionType
from netbrew.net.rnn_cell._attending import AttentionCell, LSTMWithAttention, LSTMWithAttentionCell
from netbrew.net.rnn_cell._base import LSTMInitializer, RNNCell
from netbrew.net.rnn_cell._cudnn import GetLSTMParamNames, InitFromLSTMParams, cudnn_LSTM
from netbrew.net.rnn_cell._functions import LSTM, MILSTM, BasicRNN, LayerNormLSTM, LayerNormMILSTM
from netbrew.net.rnn_cell._gated import BasicRNNCell, LayerNormLSTMCell, LayerNormMILSTMCell, LSTMCell, MILSTMCell
from netbrew.net.rnn_cell._multi import MultiRNNCell, MultiRNNCellInitializer
from netbrew.net.rnn_cell._wrappers import DropoutCell, UnrolledCell

__all__ = [
    "LSTM",
    "MILSTM",
    "AttentionCell",
    "AttentionType",
    "BasicRNN",
    "BasicRNNCell",
    "DropoutCell",
    "GetLSTMParamNames",
    "InitFromLSTMParams",
    "LSTMCell",
    "LSTMInitializer",
    "LSTMWithAttention",
    "LSTMWithAttentionCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "LayerNormMILSTM",
    "LayerNormMILSTMCell",
    "MILSTMCell",
    "MultiRNNCell",
    "MultiRNNCellInitializer",
    "RNNCell",
    "UnrolledCell",
    "cudnn_LSTM",
]
