import pytest

from tests.data.sets import SET, assert_clean, edit, load, picture, records, refusal, write, write_voc


@pytest.fixture
def root(tmp_path):
    return write_voc(tmp_path / "VOC2012")


def test_difficult_objects_are_marked(root):
    edit(root / "Annotations/b.xml", "<difficult>0", "<difficult>1")
    data = load(root)
    assert_clean(data)
    assert [row["objects"]["difficult"] for row in data.splits["train"]] == [[False, False], [True], [False]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<width>80</width><height>40", "<width>0</width><height>0"),
        ("<size><width>80</width><height>40</height></size>", ""),
        ("<xmin>4<", "<xmin> 4.0 <"),
        ("<filename>a.jpg</filename>", "<filename>b.jpg</filename><path>C:\\old\\b.jpg</path>"),
        (
            "</difficult>",
            "</difficult><part><name>head</name>"
            "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>",
        ),
    ],
)
def test_what_tools_write_makes_no_difference(root, old, new):
    edit(root / "Annotations/a.xml", old, new)
    assert_clean(load(root))


def test_a_class_that_is_spelt_two_ways_is_reported(root):
    edit(root / "Annotations/b.xml", "dog", "Dog")
    assert "kept apart: 1 ('Dog' and 'dog')" in load(root).notes[0]


def test_masks_and_lists_for_other_tasks_are_not_data(root):
    write(root / "SegmentationClass/a.png", picture("mask", format="PNG"))
    write(root / "ImageSets/Main/cat_train.txt", "a 1\nb -1\n")
    write(root / "ImageSets/Main/trainval.txt", "a\nb\nc\nd\ne\n")
    write(root / "ImageSets/Segmentation/train.txt", "a\n")
    assert_clean(load(root.parent))


def test_without_image_sets_folders_name_the_splits_or_some_images_are_held_out(tmp_path):
    assert_clean(load(write_voc(tmp_path / "a", "{}", "{}", lists=False)))
    assert_clean(load(write_voc(tmp_path / "b", "images/{}", "annotations/{}", lists=False)))
    found = records(load(write_voc(tmp_path / "c", "images", "annotations", lists=False)))
    assert (found["train"] | found["val"], len(found["val"])) == (SET["train"] | SET["val"], 1)


def test_splits_may_reuse_file_names(tmp_path):
    write_voc(tmp_path, "{}/images", "{}/annotations", lists=False)
    (tmp_path / "val/images/d.jpg").rename(tmp_path / "val/images/a.jpg")
    (tmp_path / "val/annotations/d.xml").rename(tmp_path / "val/annotations/a.xml")
    found = records(load(tmp_path))
    assert (found["train"], found["val"]["a.jpg"]) == (SET["train"], SET["val"]["d.jpg"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<name>dog", "<name>R&D", "a.xml: not valid XML: not well-formed (invalid token): line 5"),
        ("<xmin>50</xmin>", "", "a.xml, object 2"),
        ("<name>dog</name>", "", "a.xml, object 2: no <name>"),
    ],
)
def test_faults_are_refused_with_their_place(root, old, new, message):
    edit(root / "Annotations/a.xml", old, new)
    assert message in refusal(root)
