from functools import cache

import pytest

import sbb_lens as sl


@pytest.fixture(scope="session")
def get_model_directory(tmp_path_factory):
    import tiny

    # TransformerLens 3 guesses the architecture from the path, so the directory's name doesn't give the family.
    return cache(lambda family="llama", seed=0: tiny.save_model(tmp_path_factory.mktemp("model"), family, seed))


@pytest.fixture(scope="session")
def get_lens(get_model_directory):
    def load_lens(family="llama", packed=True, seed=0):
        return sl.load(get_model_directory(family, seed), dtype="float32", device="cpu", packed=packed)

    return cache(load_lens)


@pytest.fixture
def lens(get_lens):
    return get_lens()
