"""Teach an LSTM a verse of Blake's, one character at a time, and let it recite the rest from the first words."""

import numpy as np

from netbrew import ops
from netbrew.net import brew, optimizer, rnn_cell, workspace
from netbrew.net.model_helper import ModelHelper

VERSE = """\
Tyger Tyger, burning bright,
In the forests of the night;
What immortal hand or eye,
Could frame thy fearful symmetry?
"""
UNITS, TIME, BATCH = 64, 32, 16

alphabet, text = np.unique(list(VERSE), return_inverse=True)
one_hot = np.eye(len(alphabet), dtype=np.float32)
ops.set_seed(0)
rng = np.random.default_rng(0)


def language_model(model, forward_only=False):
    """Scores for each next character, and the LSTM's last states."""
    hidden, last_hidden, _, last_cell = rnn_cell.LSTM(
        model, "characters", None, ["hidden", "cell"], len(alphabet), UNITS, "lstm", forward_only=forward_only
    )
    return brew.fc(model, hidden, "scores", UNITS, len(alphabet), axis=2), last_hidden, last_cell


# The student reads random passages, each with a blank mind.
student = ModelHelper("student")
scores, *_ = language_model(student)
_, loss = student.SoftmaxWithLoss([scores, "next"], ["probabilities", "loss"], axis=2)
student.AddGradientOperators([loss])
optimizer.build_adam(student, 0.01)

workspace.RunNetOnce(student.param_init_net)
for state in "hidden", "cell":
    workspace.FeedBlob(state, np.zeros(UNITS, np.float32))
workspace.CreateNet(student.net, input_blobs=["characters", "next"], keep=[loss])
for step in range(401):
    passages = text[(np.arange(TIME + 1)[:, None] + rng.integers(len(text), size=BATCH)) % len(text)]
    workspace.FeedBlob("characters", one_hot[passages[:-1]])
    workspace.FeedBlob("next", passages[1:].ravel())
    workspace.RunNet(student.net)
    if step % 100 == 0:
        print(f"step {step:3}: loss {workspace.FetchBlob(loss):.3f}")

# The reciter has the same weights, and carries its states from one run to the next.
reciter = ModelHelper("reciter", init_params=False)
scores, last_hidden, last_cell = language_model(reciter, forward_only=True)
reciter.Copy(last_hidden, "hidden")
reciter.Copy(last_cell, "cell")
workspace.CreateNet(reciter.net)

recited = heard = list(text[: len("Tyger Tyger")])
while len(recited) < len(text):
    workspace.FeedBlob("characters", one_hot[heard, None])
    workspace.RunNet(reciter.net)
    heard = [workspace.FetchBlob(scores)[-1, 0].argmax()]
    recited = recited + heard
print("", "".join(alphabet[recited]), sep="\n", end="")
