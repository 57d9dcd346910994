import pytest
import tiny

import sbb_lens as sl


@pytest.fixture(params=[True, False], ids=lambda packed: "packed" if packed else "plain")
def build_lens(request, get_lens):
    """Return a factory of new lenses on a shared model, parametrised by the packed and the plain path."""

    def build(family="llama"):
        shared = get_lens(family)
        return sl.Lens(shared.adapter, shared.encoder, packed=request.param)

    return build


@pytest.fixture
def lens(build_lens):
    return build_lens()


@pytest.fixture(scope="session")
def reference(get_model_directory):
    return tiny.Reference(get_model_directory())
