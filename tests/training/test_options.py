"""Python's arguments are the commands' options, checked alike."""

import inspect
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import train
from featurize import InputError
from train.cli import app
from train.fitting.hosts import own_gpus
from train.options import FinetuneOptions, PretrainOptions
from train.signatures import command_line


@pytest.mark.parametrize(
    "wrong",
    [
        {"split": "Composition"},
        {"optimizer": "sgd"},
        {"precision": "float16"},
        {"arch": "resnet"},
        {"arch": 17},
        {"widths": (64, 32)},
        {"shortcuts": "no"},
        {"epochs": 0},
        {"epochs": 2.5},
        {"batch_size": "64"},
        {"learning_rate": 0},
        {"learning_rate": float("nan")},
        {"seed": -1},
        {"seed": None},
        {"test_fraction": 10},
        {"validation_fraction": 0},
        {"weight": [0]},
        {"weight": [1, 2]},
        {"energy_scale": 2020},
        {"workers": 0},
    ],
    ids=str,
)
def test_pretrain_refuses_a_wrong_argument_by_its_name(wrong, candidates, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(wrong))}=") as raised:
        train.pretrain(candidates, tmp_path / "model", **wrong)
    assert "--" not in str(raised.value) and not (tmp_path / "model").exists()


@pytest.mark.parametrize("wrong", [{"split": "Random"}, {"folds": 1}, {"unit": "eV"}, {"unit": "furlongs"}], ids=str)
def test_finetune_refuses_a_wrong_argument_by_its_name(wrong, candidates, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(wrong))}="):
        train.finetune(candidates, tmp_path, base="site-irnet-mp", **wrong)


@pytest.mark.parametrize("function", [train.pretrain, train.finetune])
def test_every_argument_has_a_type_and_a_description(function):
    names = list(inspect.signature(function).parameters)
    assert names[:2] == ["data", "output"]
    assert [*function.__annotations__] == [*names, "return"]
    assert all(f"\n    {name}: " in function.__doc__ for name in names)


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (
            "pretraining",
            PretrainOptions(
                [Path("a b.csv"), Path("c")], Path("out"), shortcuts=False, weight=[1, 0.5], exclude=[Path("x")]
            ),
        ),
        (
            "finetuning",
            FinetuneOptions(Path("a.csv"), Path("out"), base="expt", unit="kJ/mol", folds=3, split="random"),
        ),
    ],
)
def test_a_cards_command_gives_the_same_options(module, options, monkeypatch):
    verb = {"pretraining": "pretrain", "finetuning": "finetune"}[module]
    received = {}
    monkeypatch.setattr(f"train.{module}.{verb}", lambda **given: received.update(given))
    line = command_line(verb, options)
    result = CliRunner().invoke(app, [*shlex.split(line)[1:], "--overwrite"])
    assert result.exit_code == 0, result.output
    assert received["overwrite"] is True
    as_lists = {name: list(value) if isinstance(value, tuple) else value for name, value in received.items()}
    assert type(options)(**as_lists | {"overwrite": False}) == options


def srun(tasks, node, local, **more):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": str(node), "SLURM_LOCALID": str(local), **more}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        (srun("1(x2)", 1, 0, CUDA_VISIBLE_DEVICES="0,1,2,3"), []),
        (srun("2(x3),1", 2, 1, CUDA_VISIBLE_DEVICES="0,1,2,3"), [2, 3]),
        (srun("2(x3),1", 3, 0, CUDA_VISIBLE_DEVICES="0,1,2,3"), []),
        (srun("4", 0, 3, CUDA_VISIBLE_DEVICES="3"), []),
        (srun("2", 0, 1, CUDA_VISIBLE_DEVICES="0,1", SLURM_GPUS_PER_TASK="2"), []),
        (srun("1", 0, 0, JAX_LOCAL_DEVICE_IDS="1"), None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, []),
    ],
)
def test_a_process_keeps_all_the_gpus_that_are_its_own(environment, expected):
    assert own_gpus(environment) == expected
