import torch

from dreamray.core.soap import Soap
from dreamray.models.config import CodecConfig
from dreamray.models.encoders.conv_vae import ConvVae


def frames(count):
    """A wall whose brightness varies, and a red dot of four pixels at one of four places."""
    images = torch.randint(96, 128, (count, 1, 1, 1), dtype=torch.uint8).repeat(1, 32, 32, 3)
    places = torch.randint(4, (count,))
    for image, place in zip(images, places, strict=True):
        image[7:9, 8 * place : 8 * place + 2] = torch.tensor([200, 60, 60])
    return images, places


def share_of_dots_kept(**settings):
    torch.manual_seed(0)
    codec = ConvVae((32, 32, 3), CodecConfig(code_size=4, channels=16, kl_weight=0.5, **settings))
    codec.calibrate(frames(256)[0])
    optimizer = Soap(codec.parameters(), weight_decay=0)
    for _ in range(200):
        sum(codec.loss(frames(16)[0]).values()).backward()
        optimizer.step(0.004)
    images, places = frames(200)
    seen = codec.decode(codec.encode(images).mean).float()[:, 7, ::8]
    return float(((seen[..., 0] - seen[..., 1]).argmax(1) == places).float().mean())


def test_by_default_v_keeps_a_small_moving_thing_that_plain_error_loses():
    assert share_of_dots_kept() > 0.9 > 0.6 > share_of_dots_kept(rare_colour_weight=0)


def test_a_few_images_get_the_codes_that_they_have_in_training():
    torch.manual_seed(0)
    codec = ConvVae((32, 48, 3), CodecConfig(code_size=4, channels=16))
    images = torch.randint(256, (2, 32, 48, 3), dtype=torch.uint8)
    by_convolutions = codec.encode(images)
    with torch.no_grad():
        torch.testing.assert_close(codec.encode(images), by_convolutions)
