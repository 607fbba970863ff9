"""Writes one small scene as each labelling tool exports it. Sizes are powers of two, so fractions are exact."""

from tests.data.layouts import voc_object, voc_xml, write, write_image, write_json

SIZE = WIDTH, HEIGHT = 128, 64
NAMES = ["stop sign", "cat"]
SCENE = {
    "a": [("stop sign", (8, 4, 40, 36)), ("cat", (64, 16, 96, 48))],
    "b": [("cat", (0, 0, 128, 64))],
    "empty": [],
}


def objects(dataset):
    """A dataset in the form of `SCENE`."""
    return {
        sample.name: [
            (dataset.classes[label], tuple(box))
            for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
        ]
        for sample in dataset.samples
    }


def write_images(folder, prefix=""):
    for stem in SCENE:
        write_image(folder / f"{prefix}{stem}.jpg", SIZE)


def write_yolo_split(images, labels):
    write_images(images)
    for stem, boxes in SCENE.items():
        rows = [
            f"{NAMES.index(name)} {(x + u) / 2 / WIDTH} {(y + v) / 2 / HEIGHT} {(u - x) / WIDTH} {(v - y) / HEIGHT}\n"
            for name, (x, y, u, v) in boxes
        ]
        write(labels / f"{stem}.txt", "".join(rows))


def write_voc_split(images, annotations):
    write_images(images)
    for stem, boxes in SCENE.items():
        body = "".join(voc_object(name, (x + 1, y + 1, x2, y2)) for name, (x, y, x2, y2) in boxes)
        write(annotations / f"{stem}.xml", voc_xml(body, SIZE))


def ultralytics(root):
    for split in ("train", "val"):
        write_yolo_split(root / "images" / split, root / "labels" / split)
    text = "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: stop sign\n  1: cat\n"
    write(root / "data.yaml", text)


def roboflow_yolo(root):
    for split in ("train", "valid"):
        write_yolo_split(root / split / "images", root / split / "labels")
    write(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\n\nnc: 2\nnames: {NAMES}\n")


def roboflow_darknet(root):
    for split in ("train", "valid"):
        write_yolo_split(root / split, root / split)
        write(root / split / "_darknet.labels", "\n".join(NAMES))


def cvat_darknet(root):
    write_yolo_split(root / "obj_train_data", root / "obj_train_data")
    write(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    write(root / "obj.names", "\n".join(NAMES) + "\n")
    write(root / "train.txt", "".join(f"data/obj_train_data/{stem}.jpg\n" for stem in SCENE))


def cvat_ultralytics(root):
    write_yolo_split(root / "images/train", root / "labels/train")
    write(root / "data.yaml", "names:\n  0: stop sign\n  1: cat\npath: .\ntrain: train.txt\n")
    write(root / "train.txt", "".join(f"data/images/train/{stem}.jpg\n" for stem in SCENE))


def label_studio_yolo(root):
    write_yolo_split(root / "images", root / "labels")
    write(root / "classes.txt", "\n".join(NAMES) + "\n")
    write_json(root / "notes.json", {"categories": [{"id": 0, "name": "stop sign"}], "info": {"version": "1.0"}})


def labelimg_yolo(root):
    write_yolo_split(root, root)
    write(root / "classes.txt", "\n".join(NAMES) + "\n")


def labelimg_voc(root):
    write_voc_split(root, root)


def two_flat_folders(root):
    write_voc_split(root / "photos", root / "boxes")


def roboflow_voc(root):
    for split in ("train", "valid"):
        write_voc_split(root / split, root / split)


def voc_with_two_folders_in_each_split(root):
    for split in ("train", "val"):
        write_voc_split(root / split / "images", root / split / "xml")


def voc_with_splits_in_two_folders(root):
    for split in ("train", "val"):
        write_voc_split(root / "images" / split, root / "annotations" / split)


def cvat_image(name, shapes, extra=""):
    return f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}" {extra}>\n{shapes}</image>\n'


def cvat_xml(images):
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in NAMES)
    meta = f"<version>1.1</version>\n<meta><task><labels>{labels}</labels></task></meta>\n"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{meta}{images}</annotations>\n'


def cvat(root, subsets=("",)):
    images = ""
    for subset in subsets:
        write_images(root / "images" / subset)
        for stem, boxes in SCENE.items():
            shapes = [f'<box label="{n}" xtl="{x}" ytl="{y}" xbr="{u}" ybr="{v}"/>\n' for n, (x, y, u, v) in boxes]
            images += cvat_image(f"{stem}.jpg", "".join(shapes), subset and f'subset="{subset}"')
    write(root / "annotations.xml", cvat_xml(images))


def cvat_project(root):
    cvat(root, ("Train", "Validation"))


def rectangle(name, box):
    x, y, u, v = (100 * value / side for value, side in zip(box, SIZE * 2, strict=True))
    return {"x": x, "y": y, "width": u - x, "height": v - y, "rotation": 0, "rectanglelabels": [name]}


def result(value, **keys):
    return {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0, "value": value} | keys


def task(image, results, **keys):
    return {"id": 1, "annotations": [{"result": results, "was_cancelled": False}], "data": {"image": image}} | keys


def label_studio(root):
    write_images(root / "images")
    tasks = [task(f"/data/local-files/?d=pets/{s}.jpg", [result(rectangle(*o)) for o in b]) for s, b in SCENE.items()]
    write_json(root / "project-1-at-2024-05-01-10-00-1a2b3c4d.json", tasks)


def label_studio_min(root):
    write_images(root)
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    tasks = [
        {"image": f"s3://pets/{stem}.jpg", "annotation_id": 7}
        | ({"label": [rectangle(*o) | size for o in boxes]} if boxes else {})
        for stem, boxes in SCENE.items()
    ]
    write_json(root / "export.json", tasks)


def label_studio_coco(root):
    write_images(root / "images")
    images = [{"id": key, "file_name": f"..\\upload\\1\\{stem}.jpg"} for key, stem in enumerate(SCENE)]
    annotations = [
        {"image_id": key, "category_id": NAMES.index(name), "bbox": [x, y, u - x, v - y]}
        for key, boxes in enumerate(SCENE.values())
        for name, (x, y, u, v) in boxes
    ]
    categories = [{"id": key, "name": name} for key, name in enumerate(NAMES)]
    write_json(root / "result.json", {"images": images, "categories": categories, "annotations": annotations})


YOLO = [ultralytics, roboflow_yolo, roboflow_darknet, cvat_darknet, cvat_ultralytics, label_studio_yolo, labelimg_yolo]
VOC = [labelimg_voc, two_flat_folders, roboflow_voc, voc_with_two_folders_in_each_split, voc_with_splits_in_two_folders]
EXPORTS = [*YOLO, *VOC, cvat, cvat_project, label_studio, label_studio_min, label_studio_coco]
