from netbrew import ops
from netbrew.net._cli import main


def test_warming_twice_compiles_nothing_more(capsys):
    assert main(["warm", "Conv", "FC", "Relu", "EQ"]) == 0
    compiled = ops.compiled_kernels()
    assert main(["warm", "Conv"]) == 0
    assert ops.compiled_kernels() == compiled
    assert main(["warm", "Reluu"]) == 2
    assert 'Did you mean "Relu"' in capsys.readouterr().err
