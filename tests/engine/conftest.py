import textwrap

import pytest

HEAD = "import torch, triton\nimport triton.language as tl\nfrom torch import nn\n"


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Writes a file of the user's, in a folder with an awkward name."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # as in the engine process

    def source(text, name="problem.py", head=HEAD):
        path = tmp_path / "my kernels é" / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(head + textwrap.dedent(text))
        return str(path)

    return source


@pytest.fixture
def model(source):
    """A model file from the bodies of its two forward methods."""

    def model(reference, candidate, inputs="torch.randn(6, 8)", arguments="x", more="", **options):
        text = textwrap.dedent(more)
        for name, body in (("Model", reference), ("ModelNew", candidate)):
            text += f"\nclass {name}(nn.Module):\n    def forward(self, {arguments}):\n        {body}\n"
        return source(text + f"\ndef get_inputs():\n    return [{inputs}]\n", **options)

    return model
