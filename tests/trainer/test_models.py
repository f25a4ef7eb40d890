import shutil
from dataclasses import replace

import pytest
import timm
import torch
from helpers import TINY
from safetensors.torch import save_file

from ctprep import CtprepError
from train.engine.inference import probabilities, with_batch_norm_folded
from train.models import baseline
from train.models.build import build_model
from train.models.settings import recipe


def build(name, classes=2, **changes):
    torch.manual_seed(0)
    return build_model(replace(recipe(name), **TINY | changes), classes).eval()


def slices(count, size=32):
    return torch.randint(256, (count, size, size), dtype=torch.uint8)


def test_the_recipes_are_the_papers():
    e2d = build("e2d", backbone=recipe("e2d").backbone)
    assert [tuple(layer.weight.shape) for layer in e2d.head] == [(224, 1536), (1, 224)]
    ctnet = recipe("ctnet")
    assert [ctnet.lr_at(e) for e in (49, 50, 99, 100)] == pytest.approx([1e-2, 1e-3, 1e-3, 1e-4])
    assert build_model(ctnet, 2).backbone.conv1.in_channels == 32
    assert build("ctnet", head="fc").transformer is None


@pytest.mark.parametrize("name", ["e2d", "ctnet", "baseline"])
@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "test_mambaout", "densenet121"])
def test_any_backbone_works(name, backbone):
    result = probabilities(build(name, 3, backbone=backbone, size=64), slices(4, 64), [2, 2])
    assert result.shape == (4 if name == "e2d" else 2, 3)
    assert result.sum(dim=1).tolist() == pytest.approx([1] * len(result))


def test_padding_and_chunking_do_not_change_the_baselines_result(monkeypatch):
    model, pixels = build("baseline"), slices(11)
    alone = torch.cat([probabilities(model, part, [len(part)]) for part in pixels.split([2, 8, 1])])
    torch.testing.assert_close(probabilities(model, pixels, [2, 8, 1]), alone)
    monkeypatch.setattr(baseline, "PIXELS_AT_ONCE", 3 * 32 * 32)
    torch.testing.assert_close(probabilities(model, pixels, [2, 8, 1]), alone)


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_resnet", "densenet121"])
def test_folding_batch_norm_changes_no_probability(backbone):
    model, pixels = build("e2d", backbone=backbone), slices(8)
    for _ in range(20):
        model.train()(model.arrange(pixels))
    folded = with_batch_norm_folded(model)
    assert len(folded.state_dict()) < len(model.state_dict())
    expected = probabilities(model, pixels, [8])
    torch.testing.assert_close(probabilities(folded, pixels, [8]), expected, atol=1e-5, rtol=0)


def test_local_colour_weights_read_grey_as_they_would_read_it_thrice():
    colour = timm.create_model("test_resnet").eval()  # it expects 0.5 ± 0.5 in each channel
    save_file(colour.state_dict(), "weights.safetensors")
    images = slices(2)[:, None]
    expected = colour.forward_features((images / 127.5 - 1).expand(-1, 3, -1, -1))
    found = build("e2d", weights="weights.safetensors").feature_maps(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_weights_that_cannot_be_had_are_an_error(monkeypatch, tmp_path):
    def offline(*args, **options):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(CtprepError, match="no route to the hub"):
        build("e2d", weights="hub")
    save_file({"other": torch.zeros(1)}, "other.safetensors")
    for weights in ("absent.pth", "other.safetensors"):
        with pytest.raises(CtprepError, match=weights):
            build("e2d", weights=weights)
    with pytest.raises(CtprepError, match="no model 'resnet9000'"):
        build("e2d", backbone="resnet9000")


@pytest.mark.parametrize(
    ("name", "backbone", "count"),
    [
        ("e2d", "fastvit_t8", 8),
        ("e2d", "mobileone_s0", 8),
        ("ctnet", "mobileone_s0", 9),
        ("ctnet", "coat_tiny", 2),
    ],
)
def test_unusual_backbones_train_on_a_cpu(name, backbone, count):
    model = build(name, backbone=backbone, size=64, slices=count).train()
    model.to(memory_format=torch.channels_last)
    model(model.arrange(slices(2 * count, 64))).square().sum().backward()
    assert next(model.backbone.parameters()).grad is not None
    assert probabilities(with_batch_norm_folded(model), slices(count, 64), [count]).isfinite().all()


def test_a_subsampled_convolution_gives_what_the_strided_one_does():
    model = build("e2d", backbone="mobileone_s0")
    plain = timm.create_model("mobileone_s0", in_chans=1, num_classes=0).eval()
    plain.load_state_dict(model.backbone.state_dict())
    images = torch.randn(1, 1, 33, 33)
    torch.testing.assert_close(model.backbone.stem(images), plain.stem(images))


def test_a_weights_file_gets_the_mean_of_its_own_tag():
    name = "tf_efficientnet_b0"  # its AdvProp weights expect 0.5, and the others ImageNet's mean
    timm.models.save_for_hf(timm.create_model(f"{name}.ap_in1k"), "hub", safe_serialization=True)
    shutil.copy("hub/model.safetensors", "bare.safetensors")
    assert build("e2d", backbone=name, weights="hub/model.safetensors").mean == 127.5
    assert build("e2d", backbone=f"{name}.ap_in1k", weights="bare.safetensors").mean == 127.5
    with pytest.raises(CtprepError, match=rf"--backbone .*{name}\."):
        build("e2d", backbone=name, weights="bare.safetensors")


def test_hub_weights_never_leave_a_random_stem(monkeypatch):
    def cannot_adapt(*args, **options):
        raise NotImplementedError

    weights = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *a, **k: {**weights})
    assert torch.equal(
        build("e2d", weights="hub").backbone.conv1[3].weight, weights["conv1.3.weight"]
    )
    monkeypatch.setattr("timm.models._builder.adapt_input_conv", cannot_adapt)
    with pytest.raises(CtprepError, match=r"no conv1\.0\.weight"):
        build("e2d", weights="hub")


def test_an_infinite_logit_gives_no_probability():
    model = build("e2d")
    model.head[1].bias.data.fill_(-torch.inf)
    assert probabilities(model, slices(2), [2]).isnan().all()
