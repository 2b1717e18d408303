"""ImageInput: its records, transforms and errors, and the threads that run ahead of the net."""

import io
import os
import signal
import struct
import sys
import threading
import time
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from processes import finished, forked

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, model_helper, optimizer, utils, workspace
from netbrew.net.workspace import Workspace
from netbrew.ops._library import Database, DBReader
from netbrew.ops._library.image import image_input
from netbrew.proto.caffe2_pb2 import NetDef, TensorProto, TensorProtos
from netbrew.transforms._analysis.file_access import refuse_reads_outside

AUGMENTED = {"scale": 8, "crop": 6, "mirror": 1, "color_jitter": 1, "color_lighting": 1, "scale_jitter_type": 1}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(height, width, seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def file_of(image, format="PNG", **options):
    """An array is taken as BGR."""
    file = io.BytesIO()
    (Image.fromarray(image[..., ::-1]) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def ints(*values):
    return TensorProto(data_type=TensorProto.INT32, int32_data=values)


def floats(*values):
    return TensorProto(data_type=TensorProto.FLOAT, float_data=values)


def record(image, *tensors):
    if isinstance(image, bytes):
        image = TensorProto(data_type=TensorProto.STRING, string_data=[image])
    elif isinstance(image, np.ndarray):
        image = TensorProto(data_type=TensorProto.BYTE, dims=image.shape, byte_data=image.tobytes())
    return TensorProtos(protos=[image, *(tensors or [ints(0)])]).SerializeToString()


def datum(data, label, shape=None):
    """Caffe's message, byte by byte. Its numbers must be below 128, but for the data's length."""
    head = bytes([0x38, 1]) if shape is None else bytes([0x08, shape[0], 0x10, shape[1], 0x18, shape[2]])
    return head + bytes([0x28, label, 0x22, len(data) & 127 | 128, len(data) >> 7]) + data


def write(records, db_type="minidb"):
    Database(db_type, "images").write((f"key{number:03}", each) for number, each in enumerate(records))


def load(records, outputs=2, **arguments):
    """One batch of all the records, by default in test mode."""
    write(records)
    arguments = {"batch_size": len(records), "is_test": 1} | arguments
    op = core.CreateOperator("ImageInput", "reader", [f"out{at}" for at in range(outputs)], random_seed=1, **arguments)
    return ops.evaluate(op, [DBReader(Database("minidb", "images"))])


def area_resized(image, height, width):
    """Enlarged to a common multiple of both sizes, and then averaged in blocks."""
    rows, columns, channels = image.shape
    large = image.repeat(height, axis=0).repeat(width, axis=1)
    return large.reshape(height, rows, width, columns, channels).mean(axis=(1, 3))


def centre(image, side):
    top, left = ((size - side) // 2 for size in image.shape[:2])
    return image[top : top + side, left : left + side]


def test_every_kind_of_record_gives_the_same_bgr_pixels():
    image = noise(5, 7)
    as_uint8 = utils.NumpyArrayToCaffe2Tensor(image)
    files = [file_of(image, format) for format in ("PNG", "BMP", "PPM", "TIFF")]
    data, labels = load([record(each, ints(3)) for each in (image, as_uint8, *files)], minsize=4, crop=4)
    assert (data.dtype, labels.dtype, labels.tolist()) == (np.float32, np.int32, [3] * 6)
    np.testing.assert_array_equal(data, [centre(image, 4)] * 6)

    datums = [datum(files[0], 9), datum(image.transpose(2, 0, 1).tobytes(), 8, (3, 5, 7))]
    data, labels = load(datums, minsize=4, crop=4, use_caffe_datum=1)
    assert labels.tolist() == [9, 8]
    np.testing.assert_array_equal(data, [centre(image, 4)] * 2)


def test_other_modes_of_files_become_bgr():
    orange = Image.new("RGB", (8, 8), (255, 102, 0))
    files = [
        file_of(orange, "JPEG", quality=100),
        file_of(orange.convert("CMYK"), "JPEG", quality=100),
        file_of(orange.convert("RGBA")),
        file_of(orange.convert("P"), transparency=bytes(range(200))),
        file_of(Image.fromarray(np.full((8, 8), 0x8012, np.uint16))),
        file_of(Image.new("L", (8, 8), 128)),
    ]
    data, _ = load([record(each) for each in files], scale=1, crop=1)
    np.testing.assert_allclose(data.reshape(6, 3), [[0, 102, 255]] * 4 + [[128] * 3] * 2, atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_file_is_turned_as_its_metadata_says(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = file_of(noise(4, 4), exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    np.testing.assert_array_equal(load([record(file)], scale=4, crop=4)[0][0], upright[..., ::-1])


def test_grey_and_colour_convert_both_ways():
    image = noise(4, 4)
    data, _ = load([record(image), record(file_of(image)), record(image[..., 0])], scale=4, crop=4, color=0)
    grey = image @ [[0.114], [0.587], [0.299]]
    np.testing.assert_allclose(data, [grey, grey, image[..., :1]], atol=0.51)
    np.testing.assert_array_equal(load([record(image[..., :1])], scale=4, crop=4)[0][0], image[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("size", "arguments", "scaled"),
    [
        ((23, 31), {"scale": 7}, (7, 9)),
        ((31, 23), {"scale": 7}, (9, 7)),
        ((3, 5), {"scale": 7}, (7, 11)),
        ((23, 5), {"scale": 7, "warp": 1}, (7, 7)),
        ((23, 31), {"minsize": 7}, (23, 31)),
        ((4, 9), {"minsize": 7}, (7, 15)),
        ((4, 9), {"minsize": 7, "warp": 1}, (7, 7)),
        ((4, 6), {"random_scale": [8, 8]}, (8, 12)),
        ((23, 31), {"scale": 7, "mirror": 1, "scale_jitter_type": 1, "color_jitter": 1, "color_lighting": 1}, (7, 9)),
    ],
)
def test_test_mode_scales_by_area_and_crops_the_centre(size, arguments, scaled):
    image = noise(*size)
    data, _ = load([record(image)] * 4, crop=6, **arguments)
    np.testing.assert_allclose(data, [centre(area_resized(image, *scaled), 6)] * 4, atol=0.501)


def test_a_sliver_is_not_scaled_whole():
    data, _ = load([record(np.full((1, 1_000_000, 1), 7, np.uint8))], scale=100_000, crop=8)
    assert np.all(data == 7)


def test_normalisation_and_the_forms_of_the_output():
    image, common = noise(4, 4), {"scale": 4, "crop": 4}
    np.testing.assert_allclose(load([record(image)], mean=128.0, std=64.0, **common)[0][0], image / 64 - 2)
    common |= {"mean": 128.0, "mean_per_channel": [1.0, 2.0, 3.0], "std_per_channel": [2.0, 4.0, 8.0]}
    expected = (image - [1, 2, 3]) / [2, 4, 8]
    np.testing.assert_allclose(load([record(image)], **common)[0][0], expected)
    [data], _ = load([record(image)], use_gpu_transform=1, output_type="float16", **common)
    assert data.dtype == np.float16
    np.testing.assert_allclose(data, expected.transpose(2, 0, 1))


def test_a_records_box_overrides_the_arguments_and_one_that_does_not_fit_is_ignored():
    image = noise(9, 9)
    records = [record(image), record(image, ints(0), ints(5, 0, 4, 4)), record(image, ints(0), ints(6, 0, 4, 4))]
    box = {"bounding_ymin": 1, "bounding_xmin": 2, "bounding_height": 4, "bounding_width": 6}
    data, _ = load(records, minsize=4, crop=4, **box)
    np.testing.assert_array_equal(data, [image[1:5, 3:7], image[5:, :4], centre(image, 4)])


@pytest.mark.parametrize(
    ("label_type", "tensors", "expected"),
    [
        (0, [floats(2.5)], np.float32(2.5)),
        (1, [ints(0, 2)], np.int32([1, 0, 1])),
        (1, [floats()], np.float32([0, 0, 0])),
        (2, [ints(4, 5, 6)], np.int32([4, 5, 6])),
        (3, [ints(2, 0), floats(0.5, 0.25)], np.float32([0.25, 0, 0.5])),
        (4, [ints(7), floats(0.5)], np.int32(7)),
        (5, [floats(0.5, 1, 2)], np.float32([0.5, 1, 2])),
    ],
)
def test_labels_and_additional_outputs(label_type, tensors, expected):
    more = floats(1.5), utils.NumpyArrayToCaffe2Tensor(np.int64([[2**40, 3]]))
    arguments = {"label_type": label_type, "num_labels": 3, "output_sizes": [1, 2], "scale": 2, "crop": 2}
    _, *outputs = load([record(noise(2, 2), *tensors, *more)] * 2, outputs=4, **arguments)
    for got, row in zip(outputs, [expected, np.float32([1.5]), np.int64([2**40, 3])], strict=True):
        np.testing.assert_array_equal(got, np.stack([row, row]), strict=True)


def places(height, width):
    """An image whose blue is its row, and whose green is its column."""
    return np.stack([*np.indices((height, width)), np.zeros((height, width))], axis=-1).astype(np.uint8)


def test_training_draws_every_crop_and_mirrors_half():
    image = places(4, 5)
    data, _ = load([record(image)], batch_size=240, is_test=0, minsize=3, crop=3, mirror=1)
    crops = [image[top : top + 3, left : left + 3] for top in range(2) for left in range(3)]
    counts = [(data == crop[:, ::step]).all(axis=(1, 2, 3)).sum() for crop in crops for step in (1, -1)]
    assert sum(counts) == 240 and min(counts) > 8


def test_random_scale_draws_the_shorter_side():
    data, _ = load([record(places(2, 2) * 240)], batch_size=40, random_scale=[3, 5], crop=3)
    assert {tuple(column) for column in data[:, :, 0, 0]} == {(0, 120, 240), (0, 0, 240)}
    data, _ = load([record(places(4, 4) * 60)], batch_size=40, random_scale=[4, 6], crop=4)
    assert len(np.unique(data, axis=0)) == 3


def test_inceptions_crops_vary_in_area_and_shape():
    data, _ = load([record(places(200, 200))], batch_size=200, is_test=0, scale=20, crop=20, scale_jitter_type=1)
    heights, widths = ((data[:, -1, -1, axis] - data[:, 0, 0, axis]) * 20 / 19 for axis in (0, 1))
    areas, aspects = heights * widths / 200**2, widths / heights
    assert 0.07 < areas.min() < 0.12 and 0.8 < areas.max() < 1.01
    assert 0.72 < aspects.min() < 0.8 and 1.25 < aspects.max() < 1.38
    no_room, _ = load([record(places(2, 200))], is_test=0, scale=2, crop=2, scale_jitter_type=1)
    assert no_room[0, 0, 1, 1] - no_room[0, 0, 0, 1] == 1  # an ordinary crop


@pytest.mark.parametrize("name", ["img_saturation", "img_brightness", "img_contrast"])
def test_each_jitter_blends_the_image_with_its_own_counterpart(name):
    image = noise(4, 4)
    reaches = {"img_saturation": 0.0, "img_brightness": 0.0, "img_contrast": 0.0, name: 0.3}
    data, _ = load([record(image)], batch_size=60, is_test=0, scale=4, crop=4, color_jitter=1, **reaches)
    grey = image @ [[0.114], [0.587], [0.299]]
    other = {"img_saturation": grey, "img_brightness": 0.0, "img_contrast": grey.mean()}[name]
    kept = ((data - other) * (image - other)).sum(axis=(1, 2, 3), keepdims=True) / ((image - other) ** 2).sum()
    np.testing.assert_allclose(data, kept * image + (1 - kept) * other, atol=1e-3)
    assert 0.7 < kept.min() < 0.76 and 1.24 < kept.max() < 1.3


def test_lighting_shifts_whole_images_mostly_in_brightness():
    image = noise(2, 2)
    data, _ = load(
        [record(image)], batch_size=400, is_test=0, scale=2, crop=2, color_lighting=1, color_lighting_std=0.2
    )
    shifts = data - image
    assert np.ptp(shifts, axis=(1, 2)).max() < 1e-3
    np.testing.assert_allclose(shifts[:, 0, 0].std(axis=0), 0.2 * 0.2175 * 147, rtol=0.12)
    assert 0.95 < np.corrcoef(shifts[:, 0, 0].T).min() < 0.995


def png_claiming(width, height):
    file = bytearray(file_of(noise(1, 1)))
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.mark.parametrize(
    ("bad", "arguments", "says"),
    [
        (record(b"not an image"), {}, "is none of JPEG"),
        (record(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n"), {}, "is none of JPEG"),
        (record(file_of(noise(64, 64), "JPEG")[:-500]), {}, "truncated"),
        (record(png_claiming(9000, 9000)), {}, "claims 9000 by 9000 pixels"),
        (record(png_claiming(100_000, 100_000)), {}, "decompression bomb"),
        (record(TensorProto(data_type=TensorProto.BYTE, dims=[9999, 9999, 3], byte_data=b"abc")), {}, "expected"),
        (record(noise(2, 2, channels=4)), {}, "1 or 3 channels"),
        (record(noise(0, 2)), {}, "a height, a width"),
        (record(floats(1)), {}, "is FLOAT"),
        (record(noise(2, 2), ints(1, 2)), {}, "2 numbers in its label"),
        (record(noise(2, 2), floats(1)), {}, "float32"),
        (record(noise(2, 2), ints(3)), {"label_type": 1, "num_labels": 3}, "label 3 is out of range"),
        (record(noise(2, 2), floats(np.nan)), {"label_type": 1, "num_labels": 3}, "label nan is out of range"),
        (record(noise(2, 2), ints(0), ints(-1, 0, 1, 1)), {}, "bounding box"),
        (b"\xff\xff", {"max_decode_error_ratio": 1.0}, "not a valid TensorProtos"),
        (datum(b"abc", 0, (1, 1, 3)), {}, "use_caffe_datum=1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named(bad, arguments, says):
    with pytest.raises(ops.NetError, match=r'(?s)ImageInput.*images.*"key001"') as caught:
        load([record(noise(2, 2)), bad], scale=2, crop=2, **arguments)
    assert says in str(caught.value)


@pytest.mark.parametrize(("bad", "says"), [(datum(b"abc", 0, (3, 2, 2)), "has 3 bytes"), (record(b"x"), "leave use_")])
def test_a_bad_datum_is_named(bad, says):
    with pytest.raises(ops.NetError, match=f'(?s)"key000".*{says}'):
        load([bad], scale=2, crop=2, use_caffe_datum=1)


def test_a_share_of_undecodable_images_may_be_taken_as_black(caplog):
    good, bad, arguments = record(noise(2, 2)), record(b"?", ints(5)), {"scale": 2, "crop": 2, "mean": 1.0}
    data, labels = load([bad] * 7 + [good] * 3, max_decode_error_ratio=0.7, **arguments)
    assert np.all(data[:7] == -1) and labels[0] == 5 and '"key006"' in caplog.text
    with pytest.raises(ops.NetError, match="8 of this batch's 10"):
        load([bad] * 8 + [good] * 2, max_decode_error_ratio=0.7, **arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 0},
        {"crop": 5},
        {"decode_threads": 0},
        {"std": 0.0},
        {"mean_per_channel": [1.0, 2.0]},
        {"output_type": "int32"},
        {"label_type": 6},
        {"scale_jitter_type": 2},
        {"random_scale": [9, 8]},
        {"bounding_ymin": 1},
        {"img_contrast": -1.0},
        {"output_sizes": [1]},
        {"mirorr": 1},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(arguments):
    with pytest.raises(ops.NetError, match=next(iter(arguments))):
        load([record(noise(4, 4))], **{"scale": 4, "crop": 4} | arguments)


def test_without_pillow_raw_images_work_and_files_give_the_install_command(monkeypatch):
    file = file_of(noise(2, 2))
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert load([record(noise(2, 2))], scale=2, crop=2)[0].shape == (1, 2, 2, 3)
    with pytest.raises(ops.NetError, match=r'pip install "\.\[image\]"'):
        load([record(file)], scale=2, crop=2, max_decode_error_ratio=1.0)


def test_a_loaded_model_may_not_read_images_outside_its_folder():
    op = core.CreateOperator("ImageInput", [], ["x", "y"], db="images", db_type="minidb", batch_size=1, scale=2, crop=2)
    with pytest.raises(ops.NetError, match="outside the model's folder"):
        refuse_reads_outside(NetDef(op=[op]), "predict net", "model")


class Reading:
    """A created net with an iteration counter, in which `count` operators share a reader of 11 labelled images."""

    def __init__(self, db_type="minidb", count=1, seed=3, **arguments):
        if not Database(db_type, "images").exists():
            write([record(file_of(noise(9, 12, number)), ints(number)) for number in range(11)], db_type)
        self.workspace, self.net, self.count = Workspace(), core.Net("reading"), count
        self.workspace.run(core.CreateOperator("CreateDB", [], "reader", db="images", db_type=db_type))
        self.workspace.feed_blob("iteration", np.zeros(1, np.int64))
        self.net.Iter("iteration", "iteration")
        for at in range(count):
            self.net.ImageInput("reader", [f"data{at}", f"label{at}"], batch_size=3, **AUGMENTED | arguments)
        if seed is not None:
            self.net.Proto().device_option.random_seed = seed
        self.workspace.create_net(self.net)

    def run(self, times=1):
        """The images and the labels of these runs."""
        batches = []
        for _ in range(times):
            self.workspace.run_net(self.net)
            for at in range(self.count):
                batches.append([self.workspace.fetch_blob(f"{name}{at}") for name in ("data", "label")])
        return [np.concatenate(column) for column in zip(*batches, strict=True)]


def decoding_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("netbrew-decode")}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def before_each_image(monkeypatch, action):
    prepare = image_input._Preprocessing.prepare
    monkeypatch.setattr(image_input._Preprocessing, "prepare", lambda self, job: (action(job), prepare(self, job))[1])


def test_a_seed_decides_the_batches_whatever_the_threads_do(monkeypatch):
    data, labels = Reading(decode_threads=1).run(8)
    assert labels.tolist() == [number % 11 for number in range(24)]
    assert not np.array_equal(data[0], data[11])  # the same record, an epoch later
    assert not np.array_equal(data, Reading(seed=4).run(8)[0])
    np.testing.assert_array_equal(Reading(seed=None).run()[0], Reading(seed=None).run()[0])  # by set_seed
    ops.set_seed(None)
    assert not np.array_equal(Reading(seed=None).run()[0], Reading(seed=None).run()[0])

    before_each_image(monkeypatch, lambda job: time.sleep(job.seed % 4 / 1000))
    np.testing.assert_array_equal(Reading(decode_threads=5).run(8)[0], data)
    once = Reading()
    for first in range(0, 24, 3):  # with no reading ahead
        once.workspace.run(once.net)
        np.testing.assert_array_equal(once.workspace.fetch_blob("data0"), data[first : first + 3])


@pytest.mark.parametrize("count", [1, 3])
def test_the_next_batch_is_prepared_between_runs_and_only_once(count, monkeypatch):
    jobs = []
    before_each_image(monkeypatch, jobs.append)
    reading = Reading(count=count, decode_threads=1)
    assert reading.run(3)[1].tolist() == [number % 11 for number in range(9 * count)]
    upcoming = {f"key{number % 11:03}" for number in range(9 * count, 12 * count)}
    eventually(lambda: upcoming <= {job.record[0] for job in jobs[-6 * count :]})
    time.sleep(0.1)
    seen = len(jobs)
    reading.run(4)
    eventually(lambda: len(jobs) >= seen + 12 * count)
    time.sleep(0.1)
    assert len(jobs) == seen + 12 * count == len(set(jobs))


@pytest.mark.parametrize("db_type", ["minidb", "lmdb"])
@pytest.mark.parametrize("runs", [2, 11])
def test_a_checkpoint_resumes_at_the_right_record_with_the_same_numbers(db_type, runs):
    first, place = Reading(db_type, count=2), {"db": "checkpoint", "db_type": "minidb"}
    first.run(runs)
    first.workspace.run(core.CreateOperator("Save", ["reader", "iteration"], [], **place))
    expected = first.run(3)
    assert expected[1][0] == 6 * runs % 11
    for reading in first, Reading(db_type, count=2):
        reading.workspace.run(core.CreateOperator("Load", [], [], load_all=1, **place))
        for got, want in zip(reading.run(3), expected, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_corrupt_image_fails_its_own_run_and_no_other():
    write([record(b"?" if number == 4 else noise(8, 8), ints(number)) for number in range(9)])
    reading = Reading()
    assert reading.run()[1].tolist() == [0, 1, 2]
    with pytest.raises(ops.NetError, match="key004"):
        reading.run()
    assert reading.run()[1].tolist() == [6, 7, 8]


def test_a_cut_database_fails_only_the_run_that_reaches_the_cut():
    write([record(noise(8, 8), ints(number)) for number in range(6)])
    os.truncate("images", os.path.getsize("images") - 10)
    reading = Reading()
    assert reading.run()[1].tolist() == [0, 1, 2]
    for _ in range(2):
        with pytest.raises(ops.NetError, match="cut off"):
            reading.run()


def test_the_threads_end_with_their_net_or_workspace():
    others, reading = decoding_threads(), Reading()
    reading.run(2)
    assert decoding_threads() - others
    reading.workspace.create_net(reading.net, overwrite=True)
    eventually(lambda: decoding_threads() <= others)
    reading.workspace.run(reading.net)
    eventually(lambda: decoding_threads() <= others)
    reading.run()
    del reading
    eventually(lambda: decoding_threads() <= others)


@pytest.mark.posix
def test_a_forked_child_goes_on_although_its_batch_was_being_prepared(monkeypatch):
    expected, parent = Reading().run(4)[0], os.getpid()
    before_each_image(monkeypatch, lambda job: time.sleep(0.05 * (os.getpid() == parent)))
    reading = Reading(decode_threads=1)
    reading.run()

    def go_on():
        signal.alarm(60)
        np.testing.assert_array_equal(reading.run(3)[0], expected[3:])

    assert finished(forked(go_on)) == 0
    np.testing.assert_array_equal(reading.run(3)[0], expected[3:])


@pytest.mark.posix
def test_ctrl_c_ends_the_wait_and_the_next_run_has_the_next_batch(monkeypatch):
    write([record(noise(8, 8), ints(number)) for number in range(9)])
    released, main = threading.Event(), threading.main_thread().ident

    def hang(job):
        if job.record[0] == "key000":
            time.sleep(0.05)
            signal.pthread_kill(main, signal.SIGINT)
            released.wait(30)

    before_each_image(monkeypatch, hang)
    net, scratch = core.Net("own_reader"), Workspace()
    net.ImageInput([], ["data", "label"], db="images", db_type="minidb", batch_size=3, scale=8, crop=8)
    scratch.create_net(net)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            scratch.run_net(net)
        scratch.run_net(net)
    finally:
        released.set()
        signal.signal(signal.SIGINT, usual)
    assert scratch.fetch_blob("label").tolist() == [3, 4, 5]


def test_ctrl_c_inside_the_database_does_not_restart_the_reader(monkeypatch):
    write([b"x"] * 5)
    read, interrupts = Database.read, [KeyboardInterrupt()]

    def interrupted(self):
        for key, value in read(self):
            if key == "key003" and interrupts:
                raise interrupts.pop()
            yield key, value

    monkeypatch.setattr(Database, "read", interrupted)
    reader = DBReader(Database("minidb", "images"))
    reader.take(1)
    with pytest.raises(KeyboardInterrupt):
        reader.take(3)
    assert [key for key, _ in reader.take(5)] == ["key001", "key002", "key003", "key004", "key000"]


@pytest.mark.parametrize(
    ("options", "types", "shape"),
    [
        ({}, ["ImageInput", "NHWC2NCHW"], (2, 3, 4, 4)),
        ({"use_gpu_transform": True}, ["ImageInput"], (2, 3, 4, 4)),
        ({"order": "NHWC", "use_gpu_transform": True}, ["ImageInput"], (2, 4, 4, 3)),
    ],
)
def test_brew_gives_the_models_order(options, types, shape):
    write([record(image := noise(4, 4))])
    model, scratch = model_helper.ModelHelper("model"), Workspace()
    reader = model.CreateDB("reader", db="images", db_type="minidb")
    with core.NameScope("scope"):
        data, label = brew.image_input(model, reader, ["x", "y"], batch_size=2, scale=4, crop=4, is_test=1, **options)
    assert ([op.type for op in model.Proto().op], data, label) == (types, "scope/x", "scope/y")
    scratch.run(model.param_init_net)
    scratch.run(model.net)
    assert scratch.fetch_blob(data).shape == shape
    np.testing.assert_array_equal(scratch.fetch_blob(data)[0], image if shape[-1] == 3 else image.transpose(2, 0, 1))


def test_two_replicas_learn_colours_from_one_lmdb():
    images = [noise(10, 12, number) // 2 + np.uint8(np.arange(3) == number % 3) * 120 for number in range(12)]
    write([datum(file_of(image), number % 3) for number, image in enumerate(images)], "lmdb")
    model = model_helper.ModelHelper("colours")
    reader = model.CreateDB("reader", db="images", db_type="lmdb")

    def read(model):
        arguments = AUGMENTED | {"batch_size": 4, "mean": 128.0, "std": 128.0, "use_caffe_datum": True}
        brew.image_input(model, reader, ["data", "label"], is_test=False, **arguments)

    def classify(model, loss_scale):
        _, loss = model.SoftmaxWithLoss([brew.fc(model, "data", "fc", 108, 3), "label"], ["softmax", "loss"])
        return [model.Scale(loss, "scaled", scale=loss_scale)]

    with workspace.WorkspaceGuard("colours"):
        data_parallel_model.Parallelize_CPU(
            model, read, classify, optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.2), devices=[0, 1]
        )
        data_parallel_model.RunInitNet(model)
        data_parallel_model.RunNet(model, 30)
        assert workspace.FetchBlob("cpu_0/loss") < 0.3 and workspace.FetchBlob("cpu_1/loss") < 0.3
        workspace.ResetWorkspace()
