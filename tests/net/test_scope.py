import threading

import pytest

from netbrew.net import core, scope
from netbrew.proto import caffe2_pb2


def test_name_scopes_nest_and_reset():
    with scope.NameScope("a"), scope.NameScope(""), scope.NameScope("b"):
        assert core.ScopedName("x") == "a/b/x"
        with scope.NameScope("c", reset=True):
            assert scope.CurrentNameScope() == "c/"
        with scope.EmptyNameScope():
            assert scope.CurrentNameScope() == ""
        assert scope.CurrentNameScope() == "a/b/"


def test_an_inner_device_scope_keeps_the_node_name_and_extra_info():
    outer = core.DeviceOption(caffe2_pb2.CUDA, 2, random_seed=3, node_name="n", extra_info=["b:1"])
    with scope.DeviceScope(outer), scope.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, extra_info=["a:2"])):
        assert scope.CurrentDeviceScope() == core.DeviceOption(caffe2_pb2.CPU, node_name="n", extra_info=["a:2", "b:1"])
        with scope.EmptyDeviceScope():
            assert scope.CurrentDeviceScope() is None


def test_scopes_are_restored_after_an_exception():
    with pytest.raises(KeyError), scope.NameScope("a"), scope.DeviceScope(core.DeviceOption(caffe2_pb2.CPU)):
        raise KeyError
    assert (scope.CurrentNameScope(), scope.CurrentDeviceScope()) == ("", None)


def test_each_thread_has_its_own_scopes():
    seen = []
    with scope.NameScope("main"), scope.DeviceScope(core.DeviceOption(caffe2_pb2.CPU)):
        thread = threading.Thread(target=lambda: seen.extend([scope.CurrentNameScope(), scope.CurrentDeviceScope()]))
        thread.start()
        thread.join()
    assert seen == ["", None]


@pytest.mark.parametrize("enter", [scope.NameScope, scope.DeviceScope])
def test_a_scope_of_the_wrong_type_is_refused(enter):
    with pytest.raises(TypeError, match="Scope takes"), enter(3):
        pass
