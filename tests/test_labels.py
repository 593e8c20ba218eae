"""Labels as people have them are read rightly, or refused with the cause."""

import json

import numpy as np
import pytest

from harness import Net, Project, error_of, hexane, hexane_json

COLOURS = ["red", "green", "blue"]

# Each names those three classes.
FORMS = {
    "lines": "red\ngreen\nblue",
    "header": "name\nred\ngreen\nblue\n",
    "comments": "# Colours\n#\n# warm\nred\n\n# cool\ngreen\nblue\n",
    "one line": "red, green, blue\n",
    "quoted": "'red',\n'green',\n'blue',\n",
    "colon": "0: red\n1: green\n2: blue\n",
    "space": "0 red\n1 green\n2 blue\n",
    "tab": "2\tblue\n0\tred\n1\tgreen\n",
    "comma": '"0","red"\n"1","green"\n"2","blue"\n',
    "from 1": "1. red\n2. green\n3. blue\n",
    "title": "Our colours\n0 red\n1 green\n2 blue\n",
    "numbers last": "green=1\nred=0\nblue=2\n",
    "symbol table": "red 0\ngreen 1\nblue 2\n",
    "synsets": "n01440764 red\nn01443537 green\nn01484850 blue\n",
    "csv": 'index,mid,display_name\n1,/m/b,green\n0,/m/a,"red"\n2,/m/c,blue\n',
    "csv from 1": "Class Name;Class ID;\nred;1;\ngreen;2;\nblue;3;\n;;\n",
    "palette": "name,r,g,b\nred,255,0,0\ngreen,0,255,0\nblue,0,0,255\n",
    "json list": json.dumps(COLOURS, indent="\t"),
    "json map": '{"2":"blue","0":"red","1":"green"}',
    "class index": json.dumps({n: [f"n0144076{n}", name] for n, name in enumerate(COLOURS)}),
    "by name": '{"blue": 2, "green": 1, "red": 0}',
    "config.json": json.dumps({"label2id": {"LABEL_0": 0}, "id2label": dict(enumerate(COLOURS)), "depths": [3, 4]}),
    "coco": json.dumps({"categories": [{"id": n + 1, "name": name} for n, name in enumerate(COLOURS)]}),
    "records": json.dumps([{"class_id": n, "name": COLOURS[n], "rgb": [0, 0, 0]} for n in (2, 0, 1)]),
    "label and class": json.dumps([{"label": n, "class": COLOURS[n]} for n in (2, 0, 1)]),
    "csv by num": "num,name,count\n2,green,0\n3,blue,1\n1,red,2\n",
    "yaml key": "categories:\n  - red\n  - green\n  - blue\n",
    "python": "{0: 'red',\n 1: \"green\",\n 2: 'blue'}\n",
    "ultralytics": "# A data set\npath: ../data\nnames:\n  0: red  # warm\n  1: green\n  2: blue\nget: |\n  a: b\n",
    "yolov5": "nc: 3\nnames: ['red', green,\n  blue]\n",
    "yaml list": "- red\n- green\n- blue\n",
}


def project_of(folder, finish=lambda net, scores: scores):
    net = Net()
    output = finish(net, net.Relu(net.input(1, 3)))
    return Project(folder, net, output, samples=[{"x": np.float32([[3, 2, 1]])}])


@pytest.fixture
def three(tmp_path):
    """A model whose three classes come out in order."""
    return project_of(tmp_path)


def arguments(project, text):
    (project.folder / "labels").write_text(text, encoding="utf-8")
    return ["compile", project.onnx, "--engine", "cpu", "--labels", project.folder / "labels", "-o", project.package]


def labels_of(project, text):
    hexane(*arguments(project, text))
    top = hexane_json("run", project.package, project.input)["results"][0]["outputs"][0]["top"]
    return [entry["label"] for entry in top]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_names(form, three):
    assert labels_of(three, FORMS[form]) == COLOURS


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["1 star", "2 stars", "3 stars"],
        ["0 faults", "1 fault", "2 faults"],
        ["7 up", "3 wood", "8 ball"],
        ["1 euro", "5 francs", "10 marks"],
        ["class 1", "class 0", "class 2"],
        ["4:3", "16:9", "1:1"],
        ["404: missing", "200: fine", "500: broken"],
        ["#", "$", "%"],
        ["#ff0000", "#1 fan", "# of rooms"],
        ["[PAD]", "[UNK]", "[CLS]"],
        ["[0, 10)", "[10, 20)", "(20,30]"],
        ["background", "0 cat", "1 dog"],
        ["name", "date", "place"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "stingray"],
        ["n01440764", "n01443537", "n01484850"],
        ['"', "'", '"Heroes"'],
    ],
    ids=lambda names: names[0],
)
def test_names_that_look_like_a_form_are_kept_whole(names, three):
    assert labels_of(three, "\n".join(names)) == names


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1: green\n2: blue\n", ["", "green", "blue"]),
        ("0  red\n2  blue\n", ["red", "", "blue"]),
        ('{"0": "red", "2": "blue"}', ["red", "", "blue"]),
        ('{"1": 0, "10": 1, "2": 2}', ["1", "10", "2"]),
        ('{"0": "7", "1": "0", "2": "1"}', ["7", "0", "1"]),
        ("names: [no, 1.0, off]", ["no", "1.0", "off"]),
        ('id,name\n0,"a, b"\n1,"c ""d"""\n2,e\n', ["a, b", 'c "d"', "e"]),
        ("id,name\n0,a, b\n1,c\n2,d, e, f\n", ["a, b", "c", "d, e, f"]),
        (json.dumps(["😀", "# é", "0: \\ud"]), ["😀", "# é", "0: \\ud"]),
    ],
)
def test_gaps_digits_and_escapes(text, names, three):
    assert labels_of(three, text) == names


def test_a_python_list_is_taken_as_it_is(three):
    import hexane as python  # Only here: the fuzzer takes its seeds from this file, and has no such package.

    names = ["# of rooms", "", "1: a\nb"]
    with python.load(python.compile(three.onnx, engine="cpu", labels=names)) as model:
        assert model.labels == names


def test_a_reading_that_rests_on_the_count_is_announced(three):
    assert "its number 1 is the model's class 0" in hexane(*arguments(three, FORMS["from 1"])).stderr
    assert "fits the model if" not in hexane(*arguments(three, FORMS["colon"])).stderr
    assert "no name for class 0" in hexane(*arguments(three, "1: green\n2: blue\n")).stderr
    assert "'0 red' is read as a class's number" in hexane(*arguments(three, FORMS["space"])).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "has no labels"),
        ("red\n", "has 1 label"),
        ("# colours\nred\ngreen\n", "has 2 labels"),
        ("Colours\nred\ngreen\nblue\n", "4 labels, from 'Colours' to 'blue'"),
        ('{"0": "red", "1": "green", "5": "blue"}', "for classes up to 5"),
        ("0: red\n1: green\n1: blue\n", "both 'green' and 'blue' have the number 1"),
        ('{"0": "red", "1": "lime", "1": "green", "2": "blue"}', "have the number 1"),
        ('{"-1": "void", "0": "red", "1": "green"}', "'-1' for a class's number"),
        ("0 red\n2 blue\n1 green\n", "out of order"),
        ("name,id,trainId\nred,0,2\ngreen,1,1\nblue,2,0\n", "'id' and 'trainId'"),
        ("name,count\nred,1\ngreen,0\nblue,2\n", "'count' could number"),
        ('[{"name": "red", "rank": 2}, {"name": "green", "rank": 1}, {"name": "blue", "rank": 3}]', "'rank' could"),
        ('[{"name": "red"}, {"nom": "green"}, {"name": "blue"}]', "has no 'name'"),
        ("colours:\n- red\n- green\n- blue\n", "its map starts with 'colours'"),
        ("n02119789 1 red\nn02100735 2 green\nn02110185 3 blue\n", "both synsets and numbers"),
        ('{"n01440764": "red", "n01443537": "green", "n01484850": "blue"}', "from numbers to names"),
        ('["red",\n"green",\n"blue"', "not valid JSON"),
        ('// exported\n// today\n{"0": "red"}', "not valid JSON"),
        ("id,name\n0,\n1,\n2,\n", "has no labels"),
        ('{"id": 0, "name": "red"}\n' * 3, "line 2"),
        ("{0: u'red', 1: u'green', 2: u'blue'}", "json.dump"),
        ("{0: 'caf\\xe9', 1: 'green', 2: 'blue'}", "json.dump"),
        ("classes = ['red', 'green', 'blue']", "source code"),
        ("item { id: 1 name: 'red' }\n" * 3, ".pbtxt"),
        ("item {\n  id: 1\n}\n", ".pbtxt"),
        ("<!DOCTYPE html>\n<p>\n</p>\n", "a web page"),
        ("[" * 100_000, "limit of 32"),
        ("a" * 2000, "limit is 1024"),
        ("a\n" * 2**22 + "a", "limit for labels is 8"),
    ],
    ids=lambda text: text[:24],
)
def test_what_could_be_misread_is_refused(text, cause, three):
    assert cause in error_of(*arguments(three, text))


@pytest.mark.parametrize(
    "finish",
    [
        lambda net, scores: net.ArgMax(scores, axis=-1),
        lambda net, scores: net.Cast(net.Squeeze(net.ArgMin(scores, axis=1)), to=1),
        lambda net, scores: net.Reshape(net.Cast(net.ArgMax(net.Transpose(scores)), to=2), [1, 1, 1]),
    ],
)
def test_indices_have_as_many_classes_as_their_argmax_chose_among(finish, tmp_path):
    project = project_of(tmp_path, finish)
    assert hexane_json(*arguments(project, FORMS["header"]))["labels"] == 3
    for text in ["red", "red\ngreen", "a\nb\nc\nd"]:
        assert "chooses among 3" in error_of(*arguments(project, text))


def test_so_have_those_of_a_top_k(tmp_path):
    def finish(net, scores):
        net.TopK(scores, [2])
        net.nodes[-1].output.append("indices")
        return "indices"

    assert "chooses among 3" in error_of(*arguments(project_of(tmp_path, finish), "red\ngreen"))


def test_where_the_classes_cannot_be_counted_nothing_is_guessed(tmp_path):
    project = project_of(tmp_path, lambda net, scores: net.Cast(net.ReduceSum(scores), to=7))
    assert "that is not checked" in hexane(*arguments(project, FORMS["lines"])).stderr
    for form in ["header", "from 1"]:
        assert "give a JSON list" in error_of(*arguments(project, FORMS[form]))
