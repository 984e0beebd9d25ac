import pytest
import torch

from attrlib._torch.dependence import sources


def written_through_a_view(a, b):
    out = a.clone()
    out[:1].add_(b[:1])
    return out


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (b * 2, a.sum())[1], {"a"}),
        (lambda a, b: torch.where(b > 0, a, 0), {"a", "b"}),
        (lambda a, b: a + 0 * b.nan_to_num().detach(), {"a", "b"}),
        (written_through_a_view, {"a", "b"}),
        (lambda a, b: a if a.sum() > 0 else b, {"a", "b"}),
        (lambda a, b: a + b.numpy().sum(), {"a", "b"}),
        (lambda a, b: torch.ones(2), set()),
    ],
)
def test_every_tensor_that_could_matter_is_found(function, expected):
    named = {"a": torch.ones(2), "b": torch.ones(2)}
    assert sources(lambda: function(**named), named) == [expected]
