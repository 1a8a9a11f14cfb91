import pytest

if not pytest.importorskip("torch").cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

from adapters.test_transformers import (  # noqa: F401
    calls,
    installed,
    test_logits_and_gradients_are_the_models_own,
)
