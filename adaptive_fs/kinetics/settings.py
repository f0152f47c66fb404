"""The ``[model]`` table."""

from pydantic import Field

from adaptive_fs.options import Options, Time


class ModelSettings(Options):
    """The Markov model. Whatever is left unset is chosen from the data."""

    lag: Time | None = Field(None, gt=0, description="Lag time of TICA and the Markov model.")
    dim: int | None = Field(None, ge=1, le=50, description="Number of slow coordinates.")
    n_clusters: int | None = Field(
        None, ge=2, le=2000, description="Number of clusters in the slow coordinates."
    )
    n_timescales: int | None = Field(
        None, ge=1, le=50, description="Number of timescales that are scored and reported."
    )
    n_states: int | None = Field(
        None,
        ge=1,
        le=50,
        description="Number of metastable states, where no question names them.",
    )
    twists: bool | None = Field(
        None, exclude=True, description="Has no effect; campaigns of format 1 may hold it."
    )

    def lag_frames(self, frame_interval: float) -> int | None:
        """Return the lag as the nearest whole number of frames, at least one, if it is set."""
        return None if self.lag is None else max(1, round(self.lag / frame_interval))

    @property
    def timescale_count(self) -> int:
        return self.n_timescales or 4
