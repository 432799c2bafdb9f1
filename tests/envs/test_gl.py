"""OpenGL for other people's code, in a fresh process with none of the tests' variables."""

import ctypes.util
import importlib.util
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tstm.envs.extras import lack
from tstm.envs.render.gl import ensure_gl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux chooses a backend")

NEEDS_DMC = pytest.mark.skipif(bool(lack("dmc")), reason="needs dm_control")
PREPARE = "from tstm.envs.render.gl import prepare_gl; prepare_gl()"
SCENE = """'<mujoco><worldbody><geom size="1"/></worldbody></mujoco>'"""
RENDER = f"""
model = mujoco.MjModel.from_xml_string({SCENE})
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.update_scene(data)
    assert renderer.render().std() > 0
"""
DM_CONTROL = f"""
from dm_control.mujoco import Physics
assert Physics.from_xml_string({SCENE}).render(16, 16).std() > 0
"""


def printed(*lines, **variables):
    unset = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY", "LP_NUM_THREADS")
    inherited = {key: value for key, value in os.environ.items() if key not in unset}
    command = [sys.executable, "-P", "-c", "\n".join(lines)]
    done = subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize(
    "lines",
    [
        (PREPARE, "import mujoco", RENDER),
        ("import mujoco", PREPARE, RENDER),
        pytest.param((PREPARE, DM_CONTROL), marks=NEEDS_DMC),
    ],
    ids=["mujoco", "mujoco_first", "dm_control"],
)
def test_a_users_own_renderer_draws_without_a_display(lines):
    assert printed(*lines, "import os; print(os.environ['MUJOCO_GL'])") in ("egl", "osmesa")


def test_code_that_needs_no_simulator_pays_for_no_search():
    shown = "import os, sys, json; print(os.environ.get('MUJOCO_GL'), 'mujoco' in sys.modules)"
    assert printed(PREPARE, shown) == "None False"


def test_code_that_names_a_backend_keeps_it():
    own = "import os; os.environ.setdefault('MUJOCO_GL', 'disable')"
    assert printed(PREPARE, own, "import mujoco; print(os.environ['MUJOCO_GL'])") == "disable"


def test_without_opengl_mujoco_still_imports():
    shown = "import os, mujoco; print(os.environ.get('MUJOCO_GL'))"
    assert printed(PREPARE, shown, PYOPENGL_PLATFORM="nonsense") == "None"


OPEN = "from tstm.envs.render.gl import ensure_gl; ensure_gl()"


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs a CUDA build of torch")
@pytest.mark.parametrize(
    "lines",
    [(OPEN,), (PREPARE, "import mujoco", RENDER), ("import mujoco", RENDER, PREPARE)],
    ids=["ours", "users", "users_before_tstm"],
)
def test_torch_optimises_after_mesa_has_drawn(lines):
    optimiser = "import torch; print(len(torch.optim.Adam([torch.zeros(1)]).param_groups))"
    assert printed(*lines, optimiser, "import triton", MUJOCO_GL=ensure_gl()) == "1"


@pytest.mark.parametrize("line", [OPEN, PREPARE])
def test_tritons_library_is_loaded_without_importing_it(tmp_path, line):
    (tmp_path / "triton/_C").mkdir(parents=True)
    (tmp_path / "triton/__init__.py").write_text("raise SystemExit(1)")
    library = shutil.copy(psutil._psutil_linux.__file__, tmp_path / "triton/_C/libtriton.so")
    first = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    assert str(library) in printed(first, line, "print(open('/proc/self/maps').read())")


THREE_CARDS = """
import os, torch
os.environ["MUJOCO_GL"] = "egl"
import mujoco.egl
from mujoco.egl import egl_ext as egl
from tstm.envs.render import gl
from tstm.envs.tasks import make_env
from tstm.tensors import cuda, device

torch.cuda.device_count, torch.cuda.set_device, cuda.compute_once = lambda: 3, id, id
real, display, opened = egl.eglQueryDevicesEXT()[-1], egl.eglGetPlatformDisplayEXT, []
def number(card, _):
    if card not in NUMBERS:
        raise egl.error.GLError(err=0)
    return NUMBERS[card]
egl.eglQueryDevicesEXT = lambda: ["A", "B", "C", "mesa"] if NUMBERS else ["mesa"]
egl.eglQueryDeviceAttribEXT = number
assert gl._cuda_number(egl, real) is None
gl._cuda_number = lambda _, card: NUMBERS.get(card)
egl.eglGetPlatformDisplayEXT = lambda kind, card, _: opened.append(card) or display(kind, real, _)

device.pick_device("cuda:1", True)
assert make_env("reach", size=16).reset()[0].std() > 0
print(*opened, os.environ.get("MUJOCO_EGL_DEVICE_ID"))
"""


@pytest.mark.parametrize(
    ("numbers", "variables", "expected"),
    [
        ({"A": 2, "B": 0, "C": 1}, {}, "C None"),
        ({"A": 1, "C": 0}, {"CUDA_VISIBLE_DEVICES": "1,2"}, "A None"),
        ({"A": 0, "B": 2, "C": 1}, {"MUJOCO_EGL_DEVICE_ID": "0"}, "A 0"),
        ({}, {}, "mesa None"),
    ],
)
def test_a_numbered_gpu_also_renders(numbers, variables, expected):
    """`numbers` are CUDA's for EGL's devices, which are stand-ins for this machine's one."""
    if ensure_gl() != "egl":
        pytest.skip("only EGL chooses among devices")
    assert printed(f"NUMBERS = {numbers}", THREE_CARDS, **variables) == expected


@pytest.mark.parametrize("backend", ["egl", "osmesa"])
def test_a_camera_gives_the_context_back_and_ends_quietly(backend):
    if not ctypes.util.find_library({"egl": "EGL", "osmesa": "OSMesa"}[backend]):
        pytest.skip(f"needs {backend}")
    code = f"""
import mujoco, numpy as np
from tstm import make_env
env = make_env("reach", size=16)
model = mujoco.MjModel.from_xml_string({SCENE})
data, scene = mujoco.MjData(model), mujoco.MjvScene(model, 9)
mujoco.mj_forward(model, data)
view = mujoco.MjvCamera()
view.distance = 5
mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, view, 7, scene)
own = mujoco.GLContext(16, 16)
own.make_current()
context, area = mujoco.MjrContext(model, 50), mujoco.MjrRect(0, 0, 16, 16)
def draw():
    mujoco.mjr_render(area, scene, context)
    mujoco.mjr_readPixels(pixels := np.zeros((16, 16, 3), np.uint8), None, area, context)
    return pixels
before, frame = draw(), env.reset(seed=0)[0]
print(before.any(), (draw() == before).all(), (env.reset(seed=0)[0] == frame).all())
context.free(), own.free()
"""
    assert printed(code, MUJOCO_GL=backend) == "True True True"


def test_an_environment_from_before_a_fork_is_refused_after_it():
    code = """
import multiprocessing
from tstm import make_env
from tstm.core.errors import UserError
env = make_env("reach", size=16)
def child():
    try:
        env.reset()
    except UserError as error:
        print(error, flush=True)
    env.close()
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(60)
assert process.exitcode == 0 and env.reset()[0].std() > 0
"""
    assert "Call tstm.make_env after the fork" in printed(code)
