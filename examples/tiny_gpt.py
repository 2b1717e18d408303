"""Train a small GPT on Python's own help texts, a character at a time. Stop halfway, resume, and let it write."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

from netbrew import ops
from netbrew.net import eager

DIM, HEADS, LAYERS, CONTEXT, BATCH, STEPS = 64, 4, 2, 32, 16, 600
checkpoint = Path(sys.argv[1] if len(sys.argv) > 1 else "build/tiny_gpt.npz")
alphabet, text = np.unique(list(" ".join(" ".join(topics.values()).split())), return_inverse=True)
ops.set_seed(0)


class Block(eager.Module):
    def __init__(self):
        self.norm, self.attention = eager.LayerNorm(DIM), eager.MultiheadAttention(DIM, HEADS, causal=True)
        self.mlp = eager.Sequential(
            eager.LayerNorm(DIM), eager.Linear(DIM, 4 * DIM), eager.ops.Gelu, eager.Linear(4 * DIM, DIM)
        )

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)


class GPT(eager.Module):
    def __init__(self):
        self.characters, self.positions = eager.Embedding(len(alphabet), DIM), eager.Embedding(CONTEXT, DIM)
        self.blocks = eager.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm, self.head = eager.LayerNorm(DIM), eager.Linear(DIM, len(alphabet))

    def forward(self, ids):
        x = self.characters(ids) + self.positions(eager.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def batch(step):
    """Random passages, and the character that follows each of theirs."""
    starts = np.random.default_rng(step).integers(len(text) - CONTEXT, size=(BATCH, 1))
    passages = text[starts + np.arange(CONTEXT + 1)]
    return passages[:, :-1], passages[:, 1:]


def trainable(gpt):
    schedule = {"policy": "warmupCosine", "num_iter": 50, "max_iter": STEPS, "end_multiplier": 0.1}
    adamw = eager.AdamW(gpt, lr=0.01, beta2=0.99, weight_decay=0.1, schedule=schedule, clip_norm=1.0)
    return eager.to_trainable(gpt, eager.cross_entropy, *batch(0), optimizer=adamw)


def train(model, start, stop):
    for step in (progress := trange(start, stop, initial=start, total=STEPS, desc="training")):
        loss = model.step(*batch(step))
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)
    return loss


model = trainable(GPT())
loss = train(model, 0, STEPS // 2)
checkpoint.parent.mkdir(parents=True, exist_ok=True)
with checkpoint.open("wb") as file:
    np.savez(file, **model.state_dict())
print(f"saved {checkpoint} at loss {loss:.3f}")

gpt = GPT()  # as another process would start
model = trainable(gpt)
model.load_state_dict(np.load(checkpoint))
done = model.state_dict()["optimizer_iteration"].item()
print(f"resumed at step {done}, and ended at loss {train(model, done, STEPS):.3f}")

model.update_module()
rng, ids = np.random.default_rng(0), list(np.searchsorted(alphabet, list("The value of the expression is a")))
with eager.no_grad():
    for _ in range(200):
        logits = gpt(np.array([ids[-CONTEXT:]]))[0, -1].numpy()
        ids.append(np.argmax(logits / 0.6 + rng.gumbel(size=len(alphabet))))  # a draw from the sharpened softmax
print("".join(alphabet[ids]))
