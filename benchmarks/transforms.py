"""How the cost of a rule and of the backward pass grows with the net.

    python benchmarks/transforms.py [--operators 2000 20000 200000] [--rounds 3]

The rule matches throughout, and runs as the first hook of AddGradientOperators, with all of its checks. Times are this
process's CPU time, the best of the rounds.
"""

import argparse
import gc
import time

from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import rewrite


@rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    return op.Swish(x)


def build(operators):
    """Residual blocks of four operators, in place where they can be, with a few names reused throughout."""
    model = ModelHelper("deep")
    model.AddParameter("w")
    model.Copy("data", "h")
    for _ in range(operators // 4):
        model.Mul(["h", "w"], "branch")
        model.Mul(["branch", model.Sigmoid("branch", "gate")], "branch")
        model.Add(["h", "branch"], "h")
    return model, model.AveragedLoss("h", "loss")


def measure(operators):
    """Seconds for the rule, and for the gradients."""
    model, loss = build(operators)
    rule_done = []

    def hook(model):
        report = swish.apply(model)
        if report.applied != operators // 4:
            raise RuntimeError(f"the rule should match in every block: {report}")
        rule_done.append(time.process_time())

    gc.collect()  # the last round's net
    start = time.process_time()
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=hook)
    return rule_done[0] - start, time.process_time() - rule_done[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--operators", type=int, nargs="+", default=[2_000, 20_000, 200_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    measure(40)  # the first use of each operator reads its definition
    print(f"{'operators':>10} {'rule':>8} {'gradients':>10} {'total':>8} {'growth':>7}")
    previous = None
    for operators in options.operators:
        rule, gradients = min((measure(operators) for _ in range(options.rounds)), key=sum)
        growth = f"{(rule + gradients) / previous:.1f}x" if previous else ""
        print(f"{operators:>10,} {rule:>7.2f}s {gradients:>9.2f}s {rule + gradients:>7.2f}s {growth:>7}", flush=True)
        previous = rule + gradients


if __name__ == "__main__":
    main()
