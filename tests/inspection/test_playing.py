import shutil
import sys

import numpy as np
import pytest
import torch
from inspecting import clips_in, page_of, pictures_of, robot_steps, shade_of

import relive
from relive.cli import main
from relive.fields import Images
from relive.inspection import clips

HOSTILE = '</script><!--<img src=x onerror="document.title=1">\u2028${1}'


def saved(folder, steps, size=None, **options):
    storage = relive.LazyMemmapStorage(
        size or steps.numel(), scratch_dir=folder / "live", **options
    )
    (buffer := relive.TensorDictReplayBuffer(storage=storage)).extend(steps)
    buffer.dumps(folder / "saved")
    return folder / "saved"


def assert_plays(clip, steps):
    action, reward = clip["plots"]
    assert action["lines"] == [[*steps], [-n for n in steps]] and reward["lines"] == [[*steps]]
    pictures = pictures_of(clip["cameras"][0])
    assert pictures.shape[1:] == (33, 47, 3)
    assert np.abs(pictures.mean((1, 2, 3)) - shade_of(np.array(steps))).max() < 3


@pytest.mark.parametrize("place", ["live", "saved"])
@pytest.mark.parametrize("codec", ["plain", "zstd", "jpeg", "h264", "av1"])
def test_episodes_play_across_the_seam_with_any_codec(codec, place, tmp_path):
    if codec not in ("plain", "zstd"):
        pytest.importorskip("simplejpeg" if codec == "jpeg" else "av")
    fields = {} if codec == "plain" else {"camera": Images(codec)}
    saved(tmp_path, robot_steps(20, 5, 9, 30, 4, 6)[:-1], 60, fields=fields)
    played = clips_in(page_of(tmp_path / place, tmp_path / "page.html"))
    assert [(name, *clip["about"]) for name, clip in played.items()] == [
        ("episode 0", "5 steps, return 110", "first, lowest return"),
        ("episode 2", "30 steps, return 1455", "highest return"),
        ("episode 3", "4 steps, return 262", "last"),
    ]
    for clip, steps in zip(played.values(), [(20, 25), (34, 64), (64, 68)], strict=True):
        assert_plays(clip, range(*steps))


def test_chosen_episodes_of_lanes(tmp_path, capsys):
    lanes = torch.stack([robot_steps(3, 7), robot_steps(10, 6, 4)[10:]])
    path, page = saved(tmp_path, lanes, ndim=2), tmp_path / "page.html"
    played = clips_in(page_of(path, page, "--episode", "3", "--episode", "2"))
    assert [*played] == ["episode 3", "episode 2"]
    assert_plays(played["episode 3"], range(16, 20))
    assert_plays(played["episode 2"], range(3, 10))
    before = page.read_bytes()
    assert main(["inspect", str(path), "--html", str(page), "--episode", "4"]) == 2
    assert "has no episode 4" in capsys.readouterr().err and page.read_bytes() == before
    assert main(["inspect", str(path), "--episode", "1"]) == 2
    assert "needs --html" in capsys.readouterr().err


def test_the_parts_of_an_episode_are_played_as_one(tmp_path):
    path = saved(tmp_path, robot_steps(4, 4)[[0, 4, 5, 1, 2, 6, 3, 7]])
    first, second = clips_in(page_of(path, tmp_path / "page.html")).values()
    assert_plays(first, range(4))
    assert_plays(second, range(4, 8))


@pytest.mark.parametrize(
    ("dropped", "name", "steps"),
    [
        ([("next", "done")], "partial episode 0", range(2, 5)),
        ([("next", "done"), "episode"], "the newest records", range(2, 12)),
    ],
)
def test_records_without_whole_episodes(dropped, name, steps, tmp_path):
    path = saved(tmp_path, robot_steps(5, 7).exclude(*dropped), 10)
    assert_plays(clips_in(page_of(path, tmp_path / "page.html"))[name], steps)


def test_grey_depth_and_float_cameras_keep_one_scale(tmp_path):
    steps = robot_steps(8).exclude("camera", ("next", "reward"))
    ramp = torch.arange(8.0).view(-1, 1, 1).expand(-1, 17, 19)
    steps["grey"] = (ramp * 255 / 7).to(torch.uint8)[..., None]
    steps["millimetres"] = (1000 + 500 * ramp).to(torch.uint16)
    steps["depth"] = ramp.clone().index_put_(
        (torch.arange(8), torch.tensor(0)), torch.tensor(np.inf)
    )
    steps["floats"] = (ramp / 7)[:, None].expand(-1, 3, -1, -1).bfloat16()
    steps["matrix"] = ramp
    (clip,) = clips_in(page_of(saved(tmp_path, steps), tmp_path / "page.html")).values()
    assert {each["key"] for each in clip["cameras"]} == {"grey", "millimetres", "depth", "floats"}
    for camera in clip["cameras"]:
        assert np.abs(pictures_of(camera)[:, 16, 9].T - np.linspace(0, 255, 8)).max() < 3
    assert [plot["key"] for plot in clip["plots"]] == ["action"]


def test_a_long_episode_keeps_its_one_reward_and_says_what_it_left_out(tmp_path):
    steps = robot_steps(5000, height=1, width=1).set("action", torch.full((5000, 20), torch.nan))
    steps["next", "reward"].zero_()[3333] = 9
    steps["state"] = torch.full([5000], sys.float_info.max, dtype=torch.float64)
    (clip,) = clips_in(page_of(saved(tmp_path, steps), tmp_path / "page.html")).values()
    action, reward, _ = clip["plots"]
    assert (clip["cameras"], len(action["lines"]), action["size"]) == ([], 16, 20)
    assert len(line := reward["lines"][0]) == 2000 and line.index(9) == 2 * (3333 // 5) + 1
    assert "range of each 5 steps" in clip["note"]


def test_large_cameras_are_scaled_and_thinned_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "_BYTES_OF_A_PAGE", 15_000)
    path = saved(tmp_path, robot_steps(30, height=160, width=640), fields={"camera": Images()})
    (clip,) = clips_in(page_of(path, tmp_path / "page.html")).values()
    (camera,), stride = clip["cameras"], clip["stride"]
    pictures = pictures_of(camera)
    assert stride > 1 and f"one step in {stride}" in clip["note"] and "scaled" in camera["caption"]
    assert pictures.shape[1:] == (80, 320, 3) and sum(map(len, camera["frames"][1:])) < 20_000
    assert np.abs(pictures.mean((1, 2, 3)) - shade_of(np.arange(0, 30, stride))).max() < 3


def test_a_camera_without_its_codec_gets_a_note(tmp_path, monkeypatch):
    pytest.importorskip("simplejpeg")
    path = saved(tmp_path, robot_steps(4), fields={"camera": Images("jpeg")})
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    page = page_of(path, tmp_path / "page.html")
    assert "camera is not shown" in page and "relive[robots]" in page
    assert len(clips_in(page)["episode 0"]["plots"]) == 2


def test_the_page_plays_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    steps = robot_steps(21, 5).rename_key_("camera", HOSTILE)
    steps["task"] = [HOSTILE] * 10 + ["then this"] * 16
    page_of(saved(tmp_path, steps), tmp_path / "page.html")
    shade = """async () => {
        const image = document.querySelector(".cameras img");
        const pen = new OffscreenCanvas(1, 1).getContext("2d");
        await image.decode();
        pen.drawImage(image, 0, 0);
        return pen.getImageData(0, 0, 1, 1).data[0];
    }"""
    with playwright.sync_playwright() as driver:
        page, errors = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("console", errors.append)
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "page.html").as_uri())
        assert page.text_content(".task") == HOSTILE == page.get_attribute(".cameras img", "alt")

        chart = page.locator(".chart").first
        box = chart.bounding_box()
        chart.click(position={"x": 0.75 * box["width"], "y": 9})
        assert page.locator(".now span").all_text_contents() == ["15", "-15", "15"]
        assert (page.input_value("input"), page.text_content(".task")) == ("15", "then this")
        assert page.evaluate(shade) == pytest.approx(shade_of(15), abs=2)
        cursor = page.locator(".cursor").first.bounding_box()
        assert cursor["x"] == pytest.approx(box["x"] + 0.75 * box["width"], abs=2)

        page.click("text=episode 1")
        page.click(".controls button")
        playwright.expect(page.locator(".clock")).to_have_text("step 4 of 4", timeout=60_000)
        assert page.text_content(".controls button") == "Play"
        assert page.evaluate(shade) == pytest.approx(shade_of(25), abs=2)
        page.set_viewport_size({"width": 340, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert not errors
