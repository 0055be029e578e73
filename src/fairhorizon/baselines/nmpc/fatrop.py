"""Fatrop: an interior-point method that exploits the stages by a Riccati recursion."""

from typing import Any

from fairhorizon.baselines.nmpc.back_end import BackEnd
from fairhorizon.baselines.nmpc.transcription import Transcription


class Fatrop(BackEnd):
    """From CasADi's wheel. It takes no multipliers to start from, and cannot be interrupted."""

    name, anytime = "fatrop", False
    functions = {  # noqa: RUF012
        "nlp_f": ("f",),
        "nlp_g": ("g",),
        "nlp_grad_f": ("grad_f_x",),
        "nlp_jac_g": ("g", "bounded_jac_g_x"),
        "nlp_hess_l": ("grad_gamma_x", "hess_gamma_x_x"),
    }

    def options(self, program: Transcription) -> dict[str, Any]:
        equality = (program.bounds["lbg"] == program.bounds["ubg"]).tolist()
        structure = {"structure_detection": "manual", "equality": equality, **program.structure}
        return {**structure, "fatrop": self.interior_options()}
