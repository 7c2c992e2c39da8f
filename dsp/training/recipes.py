"""How the training of the two networks differs. Shares are of scenes."""

from dataclasses import dataclass

from hopline_dsp.pipelines.denoise import Denoise, Isolate


@dataclass(frozen=True)
class Recipe:
    pipeline: type[Denoise]
    steps: int
    scenes: int  # mixed for each step
    chunks: int  # in a scene. The state runs through all of them, and the gradients through one
    frames: int  # in a chunk

    keeps_others: bool
    other_voice: float
    change_of_caller: float  # where there is another voice
    change_of_lone_caller: float  # unless this is common, any soft voice in a room is taken for a stranger
    outburst: float
    soft_outburst: float  # without these, a note that is softer than the caller's speech is taken for music
    bang: float
    unbroken_speech: float
    near_in_a_room: float
    far_in_a_room: float
    ideal_dry_share: float  # of the input, in what the loss aims for. Below `dry_share`, it presses noise to that limit
    left_noise_weight: float  # extra loss on output that is louder than the speech
    lost_speech_weight: float  # extra loss on frames that are turned down as a whole
    envelope_weight: float
    speech_weight: float  # of the loss on the chance of speech, which is what teaches who the caller is
    hint_weight: float
    left_voice_weight: float  # extra loss on frames of the other voice alone that are not turned down

    @property
    def dry_share(self) -> float:
        """How much of the input the pipeline mixes back in by default."""
        return 10 ** (-self.pipeline.params_type().attenuation_limit_db / 20)


DENOISE = Recipe(
    Denoise,
    steps=20000,
    scenes=8,
    chunks=4,
    frames=200,
    keeps_others=True,
    other_voice=0.05,
    change_of_caller=0.05,
    change_of_lone_caller=0.05,
    outburst=0.25,
    soft_outburst=0,
    bang=0.1,
    unbroken_speech=0.65,
    near_in_a_room=0.15,
    far_in_a_room=0.05,
    ideal_dry_share=0,
    left_noise_weight=0.6,
    lost_speech_weight=0,
    envelope_weight=0.8,
    speech_weight=0.03,
    hint_weight=0,
    left_voice_weight=0,
)
ISOLATE = Recipe(
    Isolate,
    steps=20000,
    scenes=3,
    chunks=6,
    frames=320,
    keeps_others=False,
    other_voice=0.62,
    change_of_caller=0.1,
    change_of_lone_caller=0.5,
    outburst=0.5,
    soft_outburst=0.5,
    bang=0.2,
    unbroken_speech=0.25,
    near_in_a_room=0.45,
    far_in_a_room=0.2,
    ideal_dry_share=0.005,
    left_noise_weight=0.3,
    lost_speech_weight=0.12,
    envelope_weight=0.8,
    speech_weight=0.2,
    hint_weight=0.1,
    left_voice_weight=1,
)
RECIPES = {recipe.pipeline.name: recipe for recipe in (DENOISE, ISOLATE)}
