import numpy as np
import pytest
from safetensors.numpy import load_file

from fum_model.text import TextModel, genre_texts
from pipelines.errors import FumError
from pipelines.settings import load_settings
from pipelines.text_models import ENGLISH, MULTILINGUAL, choose_model, text_model
from pipelines.workspace import Workspace

CORPUS = ["The harbour opens a new ferry line", "The council votes on the ferry"]


def build(folder, name):
    settings = load_settings(overrides={"text.model": str(name)})
    model = TextModel(text_model(Workspace(folder), settings, CORPUS).on_disk())
    return model, load_file(model.folder / "words.safetensors")["words"]


def title_tokens(model, title):
    tokens = model.tokens(genre_texts([{"title": title}]))[0]
    return tokens[tokens > 0]


def test_a_corpus_model_knows_its_words_and_shares_one_id_among_others(tmp_path):
    model, words = build(tmp_path, "corpus")
    ferry, loud_ferry, harbour, zebra, yak = title_tokens(model, "ferry FERRY harbour zebra yak")
    assert ferry == loud_ferry != harbour != zebra == yak
    assert words.shape == (12, 64)


def test_glove_vectors_are_used_as_they_are(tmp_path):
    (tmp_path / "glove.txt").write_text("the 0.1 0.2\nzebra 3 4\nferry -1 2.5\n")
    model, words = build(tmp_path, tmp_path / "glove.txt")
    assert words[title_tokens(model, "ferry zebra")].tolist() == [[-1, 2.5], [3, 4]]


def test_a_broken_glove_line_is_named(tmp_path):
    (tmp_path / "glove.txt").write_text("the 0.1 0.2\nferry one two\n")
    with pytest.raises(FumError, match="line 2"):
        build(tmp_path, tmp_path / "glove.txt")


def test_a_hugging_face_model_gives_sentence_vectors_by_name_or_folder(tmp_path):
    named, words = build(tmp_path, ENGLISH)
    from_folder, _ = build(tmp_path, named.folder / "encoder")
    texts = genre_texts([{"title": t} for t in ("A ferry sails", "The boat leaves", "Taxes rise")])
    ferry, boat, taxes = vectors = named.sentences(texts).astype(float)
    assert ferry @ boat > ferry @ taxes + 0.05
    assert not np.allclose(ferry, named._encoder.encode("A ferry sails", prompt=""), atol=2e-3)
    np.testing.assert_allclose(from_folder.sentences(texts), vectors, atol=2e-3)
    assert words.shape == (30_523, 64)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" ".join(CORPUS), ENGLISH),
        ("Byrådet stemmer om den nye færgerute efter flere måneders forsinkelse", MULTILINGUAL),
        (
            "Le conseil municipal vote pour une nouvelle ligne de bateaux après des mois de retard",
            MULTILINGUAL,
        ),
        ("El ayuntamiento vota sobre la nueva línea de barcos tras meses de retraso", MULTILINGUAL),
        ("市议会就新的渡轮航线进行投票", MULTILINGUAL),
    ],
)
def test_auto_picks_a_model_that_covers_the_language(text, expected):
    assert choose_model([text]) == expected
