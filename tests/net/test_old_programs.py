"""What Caffe2's programs assume around it. Each runs in a process of its own, since that changes NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = [sys.executable, "-c", "import sys; from netbrew.net._cli import main; sys.exit(main())", "script"]
FINDING = """
import os, sys, warnings
from caffe2.python import dyndep
paths = [os.path.join(folder, "lib", "libcaffe2_detectron_ops_gpu.so") for folder in sys.path]
(path,) = filter(os.path.exists, paths)
warnings.simplefilter("error")
dyndep.InitOpsLibrary(path)
print(path)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def script(text):
    Path("old.py").write_text(text)
    return subprocess.run([*SCRIPT, "old.py"], capture_output=True, text=True)


def output_of(text):
    done = script(text)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("before", ["", "import numpy"])
def test_numpy_has_its_old_names_whenever_it_is_imported(before):
    program = f"""
{before}
from netbrew.net import compat
compat.install()
import importlib.resources
import numpy as np
from numpy import *
assert (np.float, np.int, np.object, np.str) == (type(0.0), type(0), type(None).__base__, type(""))
assert np.zeros(1, np.bool).dtype == np.bool_ and np.float_ is np.float64
assert Inf == -np.NINF == np.inf and np.isnan(NaN)
assert np.product([2, 3]) == 6 and type(np.asscalar(np.float32([2]))) is float
assert np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.asfarray([1]).dtype == np.float64
pixels = np.fromstring(b"ab", dtype=np.uint8)
pixels += 1
assert pixels.tolist() == [98, 99] and np.fromstring("1 2", sep=" ").tolist() == [1, 2]
assert (importlib.resources.files("numpy") / "version.py").is_file()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def test_numpy_is_left_alone_without_compat():
    program = "import numpy, netbrew.net.core, netbrew.net.compat; assert 'float' not in vars(numpy)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_detectron_finds_its_library_in_the_cache(tmp_path):
    assert Path(output_of(FINDING)).is_relative_to(tmp_path / "cache" / "netbrew")


def test_without_a_cache_it_finds_one_that_is_removed_afterwards():
    Path("cache").touch()
    assert not Path(output_of(FINDING)).parent.parent.exists()


def test_every_spelling_of_the_imports():
    output_of("""
import caffe2.python.onnx.backend
import caffe2.python.onnx.backend as backend
import caffe2.python.onnx.frontend
import caffe2.python._import_c_extension as C
import onnx_caffe2.backend
from caffe.proto import caffe_pb2
from caffe2.proto import caffe2_legacy_pb2
from caffe2.python import _import_c_extension, caffe_translator, net_printer, workspace
from caffe2.python.onnx import backend as same, frontend
from caffe2.python.onnx.backend import Caffe2Backend
from caffe2.python.onnx.backend_rep import Caffe2Rep
from caffe2.python.onnx.helper import c2_native_run_net
import caffe, netbrew.net.onnx.backend, netbrew.proto.caffe_pb2
assert backend is same is caffe2.python.onnx.backend is onnx_caffe2.backend is netbrew.net.onnx.backend
assert caffe2.python.onnx.frontend is frontend and C is _import_c_extension is workspace.C
assert caffe_pb2 is caffe.proto.caffe_pb2 is netbrew.proto.caffe_pb2
""")


def test_pycaffe_is_not_imitated_and_a_real_one_comes_first():
    assert "caffe.Net needs Caffe itself" in script("import caffe; caffe.Net").stderr
    os.makedirs("caffe/proto")
    Path("caffe/proto/caffe_pb2.py").write_text("OWNER = 'user'")
    assert output_of("from caffe.proto import caffe_pb2; print(caffe_pb2.OWNER)") == "user"


@pytest.mark.parametrize(
    "line",
    ["print 'hello'", "if x <> 1: pass", "x = 10L", "raise ValueError, 'no'", "os.chmod('f', 0755)", "x = ur'a'"],
)
def test_python_2_gets_one_line(line):
    done = script(f"import os\n{line}\n")
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert "old.py is written for Python 2 (line 2)" in message and "fissix -w old.py" in message


def test_python_2_is_noticed_in_an_import_and_in_a_run():
    Path("older.py").write_text("try: pass\nexcept OSError, error: pass")
    assert "older.py is written for Python 2 (line 2)" in script("import older").stderr
    stderr = script("\nxrange(3)").stderr
    assert "NameError" in stderr and "old.py is written for Python 2 (line 2)" in stderr


@pytest.mark.parametrize("line", ["print('a <> b' 1)", "printer = (", "x = = 1  # print x", "undefined"])
def test_other_mistakes_keep_their_traceback(line):
    done = script(line)
    assert done.returncode == 1 and "Error" in done.stderr and "Python 2" not in done.stderr
