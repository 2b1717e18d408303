"""A trained model as a folder with `init_net.pb` and `predict_net.pb`: save it, load it, and train it further."""

from netbrew.net.pair._files import load
from netbrew.net.pair._joining import join
from netbrew.net.pair._pytorch import load_safetensors
from netbrew.net.pair._saving import save
from netbrew.net.pair._trainable import to_trainable

__all__ = ["join", "load", "load_safetensors", "save", "to_trainable"]
