"""Generated trees with the true names and structure of the standard sets."""

import h5py
import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.helpers import picture

PEOPLE = range(1, 7)
TESTED = range(7, 10)


def market_style(folder, name):
    for part, people, cameras in [
        ("bounding_box_train", PEOPLE, (1, 2)),
        ("query", TESTED, (1,)),
        ("bounding_box_test", TESTED, (1, 2)),
    ]:
        for person in people:
            for camera in cameras:
                picture(folder / part / name.format(person, camera, len(part)))


def market(folder):
    market_style(folder, "{:04}_c{}s1_{:06}_00.jpg")
    for name in ("-1_c1s1_000401_03.jpg", "0000_c1s1_000151_01.jpg.jpg", "._0007_c1s1_0_0.jpg"):
        picture(folder / "bounding_box_test" / name)
    (folder / "query/Thumbs.db").write_bytes(b"litter")


def duke(folder):
    market_style(folder, "{:04}_c{}_f{:07}.jpg")


def lpw(folder):
    market_style(folder, "{:04}_c{}s1_{:06}_00.jpg")


def msmt17(folder, train="train", test="test"):
    for split, images, people, cameras in [
        ("train", train, range(6), (1, 15)),
        ("val", train, range(6), (3,)),
        ("query", test, range(3), (1,)),
        ("gallery", test, range(3), (2, 3)),
    ]:
        rows = [
            (f"{p:04}/{p:04}_000_{c:02}_0303morning_0015_0.jpg", p) for p in people for c in cameras
        ]
        for path, _ in rows:
            picture(folder / images / path)
        (folder / f"list_{split}.txt").write_text("".join(f"{path} {p}\n" for path, p in rows))


def cells(values, shape=(-1, 1)):
    array = np.empty(len(values), dtype=object)
    for index, value in enumerate(values):
        array[index] = value
    return array.reshape(shape)


def structs(fields, rows):
    return np.array([[tuple(row) for row in rows]], dtype=[(field, object) for field in fields])


def cuhksysu_raw(folder):
    """Person 20 has too few images to train on. In scene n, a box's red value is its left edge."""
    scenes = folder / "Image/SSM"
    scenes.mkdir(parents=True)
    for scene in range(1, 6):
        pixels = np.zeros((60, 200, 3), np.uint8)
        pixels[..., 0], pixels[..., 1] = np.arange(200), 40 * scene
        Image.fromarray(pixels).save(scenes / f"s{scene}.jpg", quality=100)

    def box(person):
        return np.array([[8.9 * person, 5, 10.7, 30]])

    train = [
        structs(
            ("idname", "nAppear", "scene"),
            [
                (
                    f"p{p}",
                    n,
                    structs(
                        ("imname", "idlocate", "ishard"),
                        [(f"s{s}.jpg", box(p), 0) for s in range(1, n + 1)],
                    ),
                )
            ],
        )
        for p, n in [*((p, 4) for p in PEOPLE), (20, 3)]
    ]
    test = [
        (
            structs(("imname", "idlocate", "ishard", "idname"), [("s1.jpg", box(p), 0, f"p{p}")]),
            structs(
                ("imname", "idlocate", "ishard"),
                [("s2.jpg", box(p), 1), ("s5.jpg", np.empty((0, 0)), np.empty((0, 0)))],
            ),
        )
        for p in TESTED
    ]
    notes = folder / "annotation/test/train_test"
    notes.mkdir(parents=True)
    savemat(notes / "Train.mat", {"Train": cells(train)})
    savemat(notes / "TestG50.mat", {"TestG50": structs(("Query", "Gallery"), test)})


def cuhksysu_cut(folder):
    for split, people, count in [
        ("train", PEOPLE, 4),
        ("query", TESTED, 1),
        ("gallery", TESTED, 1),
    ]:
        for person in people:
            for index in range(count):
                picture(folder / split / f"{person:05}_s{len(split)}_{index:07}_0.jpg")


def cuhk03_raw(folder):
    """Nine people with the images 1 and 6. Pixels hold the row, the person and the kind of box."""
    (folder / "cuhk03_release").mkdir(parents=True)
    with h5py.File(folder / "cuhk03_release/cuhk-03.mat", "w") as file:
        empty = file.create_dataset("empty", data=np.zeros(2, np.uint64)).ref
        for kind, boxes in enumerate(("detected", "labeled")):
            people = np.full((9, 10), empty, dtype=h5py.ref_dtype)
            for person in range(9):
                for index in (0, 5):
                    image = np.full((16, 8, 3), [0, 20 * person + index, kind])
                    image[..., 0] = np.arange(16)[:, None]
                    name = f"images/{boxes}{person}-{index}"
                    people[person, index] = file.create_dataset(
                        name, data=image.astype(np.uint8).T
                    ).ref
            pair = file.create_dataset(f"pair-{boxes}", data=people.T, dtype=h5py.ref_dtype)
            file.create_dataset(boxes, data=[[pair.ref]], dtype=h5py.ref_dtype)
            names = [f"1_{p:03}_{view}.png" for p in range(1, 10) for view in ("1_01", "2_06")]
            savemat(
                folder / f"cuhk03_new_protocol_config_{boxes}.mat",
                {
                    "filelist": cells(names),
                    "labels": np.repeat(np.arange(1, 10), 2),
                    "train_idx": np.arange(1, 13),
                    "query_idx": [13, 15, 17],
                    "gallery_idx": [14, 16, 18],
                },
            )


def cuhk03_cut(folder):
    for boxes in ("detected", "labeled"):
        market_style(folder / boxes, "{:04}_c{}_{}.png")


def viper(folder):
    for person in range(8):
        picture(folder / f"cam_a/{person:03}_45.bmp")
        picture(folder / f"cam_b/{person:03}_90.bmp")


def prid(folder):
    for camera, extra in (("cam_a", [201]), ("cam_b", [201, 202])):
        for person in [*PEOPLE, *extra]:
            picture(folder / camera / f"person_{person:04}.png")


def grid(folder):
    for person in PEOPLE:
        picture(folder / f"probe/{person:04}_1_25004_107_32_106_221.jpeg")
    for person in (0, *PEOPLE):
        picture(folder / f"gallery/{person:04}_2_25023_116_134_128_330.jpeg")
    folds = [structs(("a", "b", "idxtrain"), [(0, 0, np.array([ids]))]) for ids in ([2, 5], [1])]
    savemat(folder / "features_and_partitions.mat", {"trainIdxAll": cells(folds, (1, -1))})


def numbered(folder, suffix):
    for person in range(1, 8):
        for index in range(1, 5):
            picture(folder / f"{person:04}{index:03}.{suffix}")


def cuhk02(folder):
    for pair in range(1, 6):
        for camera in (1, 2):
            for person in (1, 2):
                picture(folder / f"P{pair}/cam{camera}/{person:03}_{pair}{camera}001.png")


def sensereid(folder):
    for part, camera, people in (("test_probe", 0, TESTED), ("test_gallery", 1, range(1, 10))):
        for person in people:
            picture(folder / part / f"{person:05}_{camera}.jpg")


# Each set's builder, and its folders for AKA, PatchKD and LSTKC.
SETS = {
    "market1501": (market, "market1501/Market-1501-v15.09.15", "market1501", "Market-1501"),
    "dukemtmcreid": (duke, "dukemtmc-reid/DukeMTMC-reID", "dukemtmcreid", "DukeMTMC-reID"),
    "cuhksysu": (
        cuhksysu_cut,
        "cuhk-sysu/CUHK-SYSU/cuhksysu4reid",
        "cuhksysu/cuhksysu4reid",
        "CUHK-SYSU/cuhksysu4reid",
    ),
    "msmt17": (msmt17, "msmt17/MSMT17_V1", "msmt17/MSMT17_V1", "MSMT17"),
    "cuhk03": (cuhk03_cut, "cuhk03/cuhk03-np", "cuhk03-np", "CUHK03_lifelong"),
    "lpw": (lpw, "LPW_s2", "lpw/LPW_s2", "LPW_s2"),
    "viper": (viper, "viper/VIPeR", "viper/VIPeR", "VIPeR"),
    "prid": (
        prid,
        "prid2011/single_shot",
        "prid2011/prid_2011/single_shot",
        "prid2011/single_shot",
    ),
    "grid": (grid, "grid/underground_reid", "grid/underground_reid", "GRID/underground_reid"),
    "ilids": (
        lambda folder: numbered(folder / "Persons", "jpg"),
        "ilids/i-LIDS_Pedestrian",
        "ilids/i-LIDS_Pedestrian",
        "i-LIDS_Pedestrian",
    ),
    "cuhk01": (lambda folder: numbered(folder / "campus", "png"), "cuhk01", "cuhk01", "CUHK01"),
    "cuhk02": (cuhk02, "cuhk02/Dataset", "cuhk02/Dataset", "CUHK02"),
    "sensereid": (sensereid, "sensereid/SenseReID", "sensereid/SenseReID", "SenseReID"),
}


def everything(root, layout=0):
    for build, *folders in SETS.values():
        build(root / folders[layout])
    return root
