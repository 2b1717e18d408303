"""The grammar of the command line. It imports nothing but the standard library."""

from __future__ import annotations

import argparse

_NET_HELP = "a net's file (.pb, .pbtxt or .onnx), a folder with a pair, or an exported predictor's database"
_OPEN_HELP = "look into this layer: its name or the end of that, with any wildcards; once or more"
_EXAMPLES = """\
examples:
  netbrew show predict_net.pb --init init_net.pb --input data=1x3x224x224
  netbrew run model/ --input data=x.npy -o out.npz --profile
  netbrew transform model/ --pass fold_batch_norm --input data=1x3x224x224 --verify -o folded/
  netbrew diff model/ folded/
  netbrew quantize model/ --calibrate data=samples.npy -o int8/
  netbrew convert model/ --input data=1x3x224x224 --verify -o model.onnx

A folder with init_net.pb and predict_net.pb stands for a net with its init net."""


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="netbrew",
        description="Look at, run and rewrite Caffe2's net files.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    show = command("show", "list a net's operators or layers with their shapes, and count its parameters and FLOPs")
    _add_net(show)
    view = show.add_mutually_exclusive_group()
    view.add_argument("--summary", action="store_true", help="print only the counts")
    view.add_argument("--all", action="store_true", help="list every operator of a large net, and not its layers")
    view.add_argument("--open", action="append", default=[], metavar="LAYER", help=_OPEN_HELP)
    view.add_argument("--lowered", action="store_true", help="print the lowered IR, as `run` would plan the net")
    purpose = "with --lowered: this input's axes that get symbolic sizes, as data=0,2,3"
    show.add_argument("--free-axes", action="append", default=[], metavar="NAME=AXES", help=purpose)

    run = command("run", "run a net once, and describe or save its outputs")
    _add_net(run, "; a shape is filled with random numbers")
    run.add_argument("-o", "--output", metavar="OUT.npz", help="save the outputs here")
    run.add_argument("--fetch", action="append", metavar="BLOB", help="take this blob and not the net's outputs")
    run.add_argument("--profile", action="store_true", help="time the layers, the types and the slowest operators")
    run.add_argument("--all", action="store_true", help="with --profile: every row, and not only the slowest")
    run.add_argument("--runs", type=_positive, metavar="N", help="with --profile: runs to time (default: 10)")
    _add_writes(run)

    transform = command("transform", "apply passes to a net, and save the result")
    _add_net(transform, "; --verify fills a shape with random numbers")
    purpose = "a built-in or installed pass by its name, or FILE.py:NAME, with any options as in 'NAME(limit=2)'"
    transform.add_argument("--pass", dest="passes", action="append", required=True, metavar="PASS", help=purpose)
    transform.add_argument("--keep", action="append", default=[], metavar="BLOB", help="keep this inner blob too")
    transform.add_argument("--verify", action="store_true", help="write nothing unless the outputs stay the same")
    _add_target(transform)
    _add_writes(transform)

    convert = command("convert", "convert to or from ONNX, or save a net as binary, as text or in a folder")
    _add_net(convert, "; the result records its shape")
    _add_target(convert, "a .onnx file, ")
    purpose = "for a pair: in the init net, as Caffe2 reads them, or in a mapped file (default: as they are in NET)"
    convert.add_argument("--weights", choices=["fills", "safetensors"], help=purpose)
    purpose = "for export: this input's axes of any size, as data=0,2,3, or data= for none (default: the first)"
    convert.add_argument("--free-axes", action="append", default=[], metavar="NAME=AXES", help=purpose)
    purpose = "declare that this blob of the init net is a constant, and no input"
    convert.add_argument("--constant", dest="constants", action="append", default=[], metavar="BLOB", help=purpose)
    convert.add_argument("--fetch", action="append", metavar="BLOB", help="export this blob and not the net's outputs")
    convert.add_argument("--verify", action="store_true", help="write nothing unless ONNX Runtime and netbrew agree")
    purpose = "for --verify: the share of an output's largest magnitude by which it may differ (default: 0.001)"
    convert.add_argument("--tolerance", type=float, metavar="SHARE", help=purpose)
    _add_writes(convert)

    quantize = command("quantize", "convert a float net to int8, and report each layer's size and error")
    quantize.add_argument("net", metavar="NET", help=_NET_HELP)
    quantize.add_argument("--init", metavar="INIT", help="the net that fills the weights")
    purpose = "typical values of an input, along the first axis, as data=samples.npy"
    quantize.add_argument("--calibrate", action="append", required=True, metavar="NAME=FILE", help=purpose)
    quantize.add_argument("--batch-size", type=_positive, metavar="N", help="samples to run at once (default: 16)")
    purpose = "how each tensor's range is chosen (default: mse)"
    quantize.add_argument("--ranges", choices=["mse", "minmax", "percentile"], default="mse", help=purpose)
    purpose = "a weight scale for each output channel: more accurate, but Caffe2 can't run it"
    quantize.add_argument("--per-channel", action="store_true", help=purpose)
    purpose = "leave this in float: an output's name or an operator's type, with any wildcards"
    quantize.add_argument("--leave", action="append", default=[], metavar="LAYER", help=purpose)
    purpose = "leave the most harmful layers in float until the results are this near; inf for none (default: 0.1)"
    quantize.add_argument("--max-error", type=float, metavar="SHARE", help=purpose)
    quantize.add_argument("--keep", action="append", default=[], metavar="BLOB", help="keep this inner blob too")
    quantize.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder for the new pair")

    draw = command("draw", "draw a net through Graphviz")
    _add_net(draw)
    draw.add_argument("-o", "--output", required=True, metavar="FILE", help=".svg, .png, .pdf or .dot")
    _add_drawing(draw)
    draw.add_argument("--around", metavar="BLOB", help="draw only the operators before and after this blob")
    draw.add_argument("--depth", type=_positive, metavar="N", help="with --around: steps each way (default: 4)")

    diff = command("diff", "compare two nets by data flow; the exit status is 1 if they differ")
    diff.add_argument("old", metavar="A", help=_NET_HELP)
    diff.add_argument("new", metavar="B", help="another")
    diff.add_argument("--init", nargs=2, default=(None, None), metavar=("A_INIT", "B_INIT"), help="their init nets")
    _add_inputs(diff, ", for the drawing")
    diff.add_argument("-o", "--output", metavar="FILE", help="also draw the changes: .svg, .png, .pdf or .dot")
    diff.add_argument("--all", action="store_true", help="list every change, and don't group those that are alike")
    _add_drawing(diff)

    warm = command("warm", "compile kernels into the cache ahead of time, as for a container image")
    warm.add_argument("operators", nargs="*", metavar="OPERATOR", help="only these (default: all)")

    script = command("script", "run a Python program that imports caffe2, unchanged")
    script.usage = "netbrew script PROGRAM.py [ARGS ...]"
    script.add_argument("argv", nargs=argparse.PARSER, metavar="PROGRAM.py", help="the program, then its arguments")
    return parser


def _add_net(parser: argparse.ArgumentParser, remark: str = "") -> None:
    parser.add_argument("net", metavar="NET", help=_NET_HELP)
    parser.add_argument("--init", metavar="INIT", help="the net that fills the weights")
    _add_inputs(parser, remark)


def _add_inputs(parser: argparse.ArgumentParser, remark: str) -> None:
    purpose = f"an input, as data=1x3x224x224, label=8:int32 or data=x.npy{remark}"
    parser.add_argument("--input", dest="inputs", action="append", default=[], metavar="NAME=VALUE", help=purpose)


def _add_drawing(parser: argparse.ArgumentParser) -> None:
    purpose = "draw layers as boxes, and repeated ones once (default: if there are over 100 operators)"
    parser.add_argument("--fold", action=argparse.BooleanOptionalAction, help=purpose)
    parser.add_argument("--open", action="append", default=[], metavar="LAYER", help=_OPEN_HELP)
    parser.add_argument("--constants", action="store_true", help="don't hide shape arithmetic and constants")
    parser.add_argument("--timeout", type=_positive, metavar="SECONDS", help="stop Graphviz after this (default: 60)")


def _add_target(parser: argparse.ArgumentParser, others: str = "") -> None:
    purpose = f"{others}a folder for a pair, or a .pb or .pbtxt file for a net alone"
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=purpose)


def _add_writes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--allow-writes", action="store_true", help="run a net whose operators write files")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)
