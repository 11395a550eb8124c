import math

import pytest

from modelyard.artifacts.quality import require_quality
from modelyard.errors import NonRetryableError
from modelyard.settings.schema import QualitySettings
from quantizer.manifest import Manifest
from quantizer.schemes import Scheme

# Measured on SmolLM2-135M-Instruct and -360M-Instruct: the KL, and each layer's error in thousandths.
SOUND = {
    "135M fp8": (
        0.027,
        "32 31 35 40 45 48 50 52 50 51 52 54 56 58 61 59 60 63 62 63 64 63 64 66 62 63 66 66 67 82",
    ),
    "135M w8a8": (
        0.037,
        "43 40 42 47 50 52 54 55 52 52 56 58 61 64 66 63 65 67 69 71 72 70 71 72 67 67 72 72 75 95",
    ),
    "135M w4a16": (
        0.322,
        (
            "106 108 120 138 151 160 168 173 169 173 181 189 199 204 211 205 215 225 225 234 241 235 239 242 223 "
            "224 237 238 240 299 "
        ),
    ),
    "360M fp8": (
        0.018,
        "25 26 30 34 38 42 45 47 48 50 51 52 51 54 55 55 56 58 57 57 59 59 58 61 57 58 59 60 59 57 57 72",
    ),
    "360M w8a8": (
        0.070,
        "86 87 88 91 91 92 92 91 88 89 88 87 83 87 87 85 85 87 84 84 85 83 81 82 77 78 78 79 77 73 74 125",
    ),
    "360M w4a16": (
        0.235,
        (
            "103 104 114 124 135 151 161 168 168 175 179 181 177 190 195 195 202 207 203 210 213 213 214 220 210 "
            "213 216 220 213 205 205 259 "
        ),
    ),
    "135M w4a16 calibrated": (
        0.150,
        "61 63 72 86 100 107 115 121 119 120 123 130 134 140 146 142 145 151 153 156 "
        "161 159 164 170 160 162 172 173 173 208",
    ),
    "360M w4a16 calibrated": (
        0.110,
        "52 55 66 77 88 101 107 116 118 123 127 130 128 130 133 136 139 143 140 141 "
        "146 146 146 153 146 151 154 157 155 150 150 183",
    ),
}
# w4a16, with the columns of one matrix reversed. Each has a KL under the limit.
RUINED = {
    "135M o_proj 5": (
        0.386,
        (
            "108 107 119 136 148 219 221 219 209 209 222 229 233 234 237 230 235 243 244 246 251 244 249 250 231 "
            "229 243 247 249 318 "
        ),
    ),
    "135M down_proj 15": (
        0.544,
        (
            "108 107 119 136 148 156 163 164 162 168 183 191 198 199 203 345 361 360 355 353 348 331 330 328 297 "
            "295 311 311 308 372 "
        ),
    ),
    "135M k_proj 22": (
        0.410,
        (
            "108 107 119 136 148 156 163 164 162 168 183 191 198 199 203 199 206 215 218 222 227 221 280 280 256 "
            "252 264 270 269 334 "
        ),
    ),
    "360M q_proj 15": (
        0.454,
        (
            "108 107 115 127 136 152 162 166 164 172 175 176 173 186 189 262 273 277 271 276 282 279 275 279 264 "
            "268 268 270 259 246 244 361 "
        ),
    ),
    "360M up_proj 15": (
        0.449,
        (
            "108 107 115 127 136 152 162 166 164 172 175 176 173 186 189 332 337 334 317 319 322 315 306 306 287 "
            "289 288 290 276 261 258 355 "
        ),
    ),
}


def manifest(scheme, kl, errors):
    layers = [{"layer": layer, "error": float(error) / 1000} for layer, error in enumerate(errors.split())]
    return Manifest("key", Scheme(scheme), "acme/model", "abc", {}, check={"kl": kl, "layers": layers})


@pytest.mark.parametrize("name", SOUND)
def test_sound_artifacts_of_real_models_pass(name):
    assert require_quality(QualitySettings(), manifest(name.split()[1], *SOUND[name])) is None


@pytest.mark.parametrize("name", RUINED)
def test_a_ruined_matrix_is_stopped_and_its_layer_named(name):
    ruined = manifest("w4a16", *RUINED[name])
    with pytest.raises(NonRetryableError, match=rf"layer {name.split()[2]} adds .* quality\.max_layer_error"):
        require_quality(QualitySettings(), ruined)
    require_quality(QualitySettings(max_layer_error=0.4), ruined)
    require_quality(QualitySettings(check=False), ruined)


@pytest.mark.parametrize("scheme", ["w8a8", "fp8", "w4a16"])
@pytest.mark.parametrize(
    ("errors", "layer"), [("620 600 590", 0), ("30 300 300", 1), ("100 110 700", 2), (f"30 {math.nan} 40", 1)]
)
def test_a_jump_is_stopped_in_any_layer_under_any_scheme(scheme, errors, layer):
    with pytest.raises(NonRetryableError, match=f"layer {layer} adds"):
        require_quality(QualitySettings(), manifest(scheme, 0.1, errors))


@pytest.mark.parametrize("errors", ["263 308", "203 304", "238 329 353 380 374 382"])
def test_tiny_random_models_whose_every_layer_is_sensitive_pass(errors):
    assert require_quality(QualitySettings(), manifest("w4a16", 0.02, errors)) is None
