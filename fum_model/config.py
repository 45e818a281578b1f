"""Settings of the model and of its training. The defaults are the `default` preset."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

Genre = Literal["topics", "title", "abstract", "entities"]
GENRES: tuple[Genre, ...] = get_args(Genre)
Lengths = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    heads: int = Field(4, gt=0, description="Attention heads.")
    head_width: int = Field(16, gt=0, description="Width of one head.")
    pool_width: int = Field(32, gt=0, description="Hidden width of attention pooling.")
    tag_width: int = Field(8, gt=0, description="Width of genre and position embeddings.")
    dropout: float = Field(0.2, ge=0, lt=1, description="On distinct words and pooled vectors.")
    share_words: bool = Field(True, description="One word table, not one for each genre.")
    genres: tuple[Genre, ...] = Field(GENRES, min_length=1, description="The texts that are read.")
    news: Literal["attention", "convolution"] = Field(
        "attention", description="How the news encoder reads a text."
    )
    coarse: Literal["attention", "pooling", "gru", "none"] = Field(
        "attention", description="The user model over clicked news vectors."
    )
    fine: Literal["fastformer", "longformer", "poolingformer", "none"] = Field(
        "fastformer", description="The user model over the words of all clicked articles."
    )
    window: int = Field(16, gt=0, description="Tokens each side, in Longformer and Poolingformer.")
    similarity: bool = Field(True, description="Add the frozen similarity to the score.")
    statistics: bool = Field(True, description="Add article statistics to the score.")

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @property
    def audience(self) -> bool:
        """An article's audience is a statistic that is measured by the similarity."""
        return self.similarity and self.statistics


class FitConfig(Section):
    head_epochs: int = Field(
        4, ge=0, description="First passes that fit only the similarity and the statistics."
    )
    epochs: int = Field(1, gt=0, description="Passes that train the whole model.")
    batch: int = Field(64, gt=0, description="Clicks in a step, on each worker.")
    clicks_together: int = Field(
        8, gt=0, description="Most clicks of one user kept side by side; 1 is a plain shuffle."
    )
    learning_rate: float = Field(1e-3, gt=0, description="Adam's rate for the whole model.")
    head_learning_rate: float = Field(1e-2, gt=0, description="Adam's rate in those first passes.")
    decay: bool = Field(True, description="Lower the rates linearly to zero.")
    loss: Literal["auc", "softmax", "bpr"] = Field("auc", description="The ranking loss.")
    negatives: int = Field(20, gt=0, le=20, description="Skipped articles set against a click.")
    pool_negatives: int = Field(
        16, ge=0, description="Candidates set against it, to learn exposure."
    )
    max_steps: int | None = Field(
        None, gt=0, description="Stop each kind of pass after this many steps."
    )
    checkpoint_steps: int = Field(500, gt=0, description="Steps between checkpoints.")
    seed: int = Field(0, ge=0, description="Fixes initial weights, order, negatives and dropout.")


class Shape(Section):
    """What the text model and the history settings fix about a model's tensors."""

    vocabulary: int  # the padding id 0 included
    word_width: int
    sentence_width: int  # 0 without a sentence encoder
    lengths: Lengths
    history: int  # the clicks that FUM reads
    long_history: int  # those that the rest of the score reads
