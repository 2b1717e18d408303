"""The translator's command line, with the options of Caffe2's."""

import argparse
import sys

from netbrew.net.caffe_translator import translate_files
from netbrew.ops import NetError
from netbrew.proto import FormatError, save_net
from netbrew.transforms.show import printable

_FAILED = 2  # as for the netbrew command


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m netbrew.net.caffe_translator", description="Turn a Caffe 1 model into an init net and a predict net."
    )
    parser.add_argument("prototext", help="the .prototxt, usually deploy.prototxt")
    parser.add_argument("caffemodel", help="the trained weights")
    parser.add_argument("--init_net", default="init_net.pb", help="where to write it (default: %(default)s)")
    parser.add_argument("--predict_net", default="predict_net.pb", help="likewise; a .pbtxt goes beside a .pb")
    parser.add_argument("--remove_legacy_pad", action="store_true", help="spell out the pools' padding, for one size")
    parser.add_argument("--input_dims", nargs="+", type=int, help="the first input's shape, in place of the file's")
    options = parser.parse_args(argv)
    try:
        init_net, predict_net = translate_files(
            options.prototext,
            options.caffemodel,
            remove_legacy_pad=options.remove_legacy_pad,
            input_dims=options.input_dims,
        )
        save_net(init_net, options.init_net)
        save_net(predict_net, options.predict_net)
        if options.predict_net.endswith(".pb"):
            save_net(predict_net, options.predict_net + "txt")
    except (FormatError, NetError, OSError) as error:
        print("netbrew: error: " + "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return _FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main())
