"""What the names of folders, files and columns say about their purpose."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from nudg.data.listing import SPLIT_NAMES

_JOINED_ON = "(?:set|data|images|imgs|list|files|ids)?"
_SPLIT_WORD = re.compile(rf"({'|'.join(SPLIT_NAMES)}|trainval|eval|evaluation|holdout|heldout){_JOINED_ON}")
_DATE = re.compile(r"20\d\d([-_.])[01]\d\1[0-3]\d")
_FILLERS = {"images", "image", "imgs", "img", "photos", "pictures", "jpegimages", "jpeg"}
_PARTS = {"part", "batch", "chunk", "shard", "folder", "fold", "volume", "vol", "upload", *_FILLERS}
_SUBJECTS = {
    *("patient", "subject", "lesion", "video", "case", "study", "participant", "person", "individual"),
    *("slide", "specimen", "clip", "sequence", "seq", "recording", "donor", "series", "exam", "scan"),
}
PERSONS = {"patient", "subject", "subj", "participant", "person", "individual", "donor", "pid", "mrn"}
# These are subjects only as in `animal_id`. A column `animal` more likely holds the species.
_NUMBERED_SUBJECTS = {
    *("animal", "mouse", "plant", "tree", "leaf", "speaker", "writer", "user", "pat", "pt", "tumor"),
    *("tumour", "nodule", "eye", "visit", "encounter", "accession", "session", "sample", "wsi", "track"),
    *("burst", "vid", "item", "object", "product", "part", "wafer", "serial"),
}
_SHORT_FOR_SUBJECTS = {"p", "pt", "pat", "s", "sub", "subj", "vid", "id"}
_NUMBER_WORDS = {"id", "uid", "uuid", "no", "nr", "num", "number", "name", "code", "instance"}
_DOMAINS = {"domain", "site", "camera", "cam", "hospital", "clinic", "center", "centre", "scanner", "device"}
_DOMAINS |= {"location", "env", "environment", "source", "factory", "station"}
_VERDICTS = {"benign", "malignant", "normal", "abnormal", "healthy", "diseased", "sick", "tumor", "tumour"}
_VERDICTS |= {"positive", "negative", "pos", "neg", "yes", "no", "ok", "ng", "defect", "defective", "cancer"}
_STYLES = {
    *("photo", "photograph", "real", "product", "cartoon", "comic", "anime", "clipart", "sketch"),
    *("art", "painting", "watercolor", "watercolour", "drawing", "doodle", "quickdraw", "illustration"),
    *("infograph", "render", "rendering", "synthetic", "webcam", "dslr", "infrared", "thermal"),
}
_SETTINGS = {
    *("on", "in", "at", "day", "night", "dim", "indoor", "outdoor", "studio", "field", "lab", "grass"),
    *("water", "rock", "beach", "forest", "street", "snow", "rain", "fog", "sunny", "summer", "winter"),
    *("autumn", "phone", "iphone", "smartphone", "drone", "satellite", "aerial", "handwritten", "printed"),
}

_LABELS = {"label", "imagelabel", "annotation", "anno", "ann", "truth", "groundtruth", "gt", "tag", "target"}
_CLASSES = {"class", "classes", "label", "labelmap", "category", "name", "synset", "species", "classname"}
_LISTS = {"list", "id", "idx", "index", "indice", "file", "name", "map", "mapping", "split", "fold", "to"}
_LISTS |= {"filename", "path"}
_VERSIONS = {"v", "final", "new", "all", "full", "copy", "clean", "export"}
_GRADES = {"grade", "level", "severity", "stage", "rating", "type", "kind", "quality", "result", "status"}
_ANNOTATORS = {"annotator", "rater", "labeler", "labeller", "worker", "grader", "reader", "reviewer", "user"}
_ANNOTATORS |= {"judge", "expert", "voter", "vote", "coder", "volunteer", "pathologist", "radiologist"}
_OCCASIONS = {"place", "shoot", "session", "batch", "folder", "dir", "directory", "day", "time", "deployment"}
# What files and columns tell of an image, or of a training, that is never its class.
_HARMLESS = {
    *("owner", "author", "creator", "photographer", "artist", "credit", "attribution", "copyright", "right"),
    *("license", "licence", "url", "link", "format", "mime", "mimetype", "mediatype", "filetype", "ext"),
    *("extension", "encoding", "mode", "colorspace", "width", "height", "size", "byte", "depth", "channel"),
    *("resolution", "dpi", "date", "timestamp", "created", "modified", "year", "month", "make", "model"),
    *("lens", "camera", "exposure", "iso", "aperture", "focal", "flash", "orientation", "gps", "software"),
    *("version", "checksum", "md", "sha", "hash", "log", "results", "error", "score", "config", "history"),
    *("note", "comment", "caption", "description", "title", "operator", "uploader", "exif", "balance"),
    *("embedding", "features", "cache", "origin", "devicetype", "favorited"),
    *("pred", "predict", "predicted", "prediction", "confidence", "prob", "probability"),
}
# What cameras, programs and people put in the names of images, whatever their class.
_IN_FILE_NAMES = {
    *("img", "dsc", "dscn", "dscf", "pxl", "mvimg", "gopr", "dji", "imag", "pict", "cimg", "pic", "picture"),
    *("frame", "screenshot", "screen", "shot", "capture", "scan", "whatsapp", "download", "unnamed", "file"),
    *("flickr", "pixabay", "pexels", "unsplash", "google", "bing", "web", "wa", "at", "am", "pm", "of"),
    *("left", "right", "top", "bottom", "front", "back", "side", "rear", "cc", "mlo", "od", "os", "view"),
    *("aug", "augmented", "flip", "flipped", "mirror", "rot", "rotated", "crop", "cropped", "blur", "noise"),
    *("orig", "original", "copy", "edit", "edited", "resized", "raw", "small", "large", "new", "old", "rf"),
    *("jpg", "png", "bright", "dark", "zoom", "shift", "before", "after", *_FILLERS),
}


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`Validation_Set` and `validationSet` are both `validation`, `set`. A number is a word."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def split_of(name: str) -> str | None:
    """The split that a name such as `seg_train` mentions. An `eval` may be either of the held-out ones."""
    found = {match[1] for word in words(name) if (match := _SPLIT_WORD.fullmatch(word))}
    splits = {SPLIT_NAMES.get(word, "train" if word == "trainval" else "eval") for word in found}
    if splits == {"train", "validation"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def nearest_split(parts: Sequence[str]) -> str | None:
    """The split in the name of a file, or else of the nearest folder above it."""
    return next(filter(None, map(split_of, reversed(parts))), None)


def name_splits(names: Iterable[str]) -> dict[str, str]:
    """The split of each of these names that has one, in the light of the others."""
    splits = {name: split for name in names if (split := split_of(name))}
    evaluation = "validation" if "test" in splits.values() else "test"
    splits = {name: evaluation if split == "eval" else split for name, split in splits.items()}
    # WILDS's id_val and id_test are from the training domains, and would flatter its val and test.
    shifted = {split for name, split in splits.items() if words(name)[0] != "id"} - {"train"}
    return {
        name: "_".join(words(name)) if words(name)[0] == "id" and split in shifted else split
        for name, split in splits.items()
    }


def beside_split(name: str) -> str:
    """What a name says apart from its split: `site_a` of `site_a_train`, and nothing of `train_set`."""
    said = (word for word in words(name) if not _SPLIT_WORD.fullmatch(word))
    return "_".join(word for word in said if word not in {"set", "data", "dataset", *_FILLERS})


def is_filler(name: str) -> bool:
    """Whether it says only that there are images."""
    return name.lower() in _FILLERS


def mentions_images(name: str) -> bool:
    return not _FILLERS.isdisjoint(words(name))


def are_parts(names: Collection[str]) -> bool:
    """Whether they only number the pieces of a download, as `images_part_1` and `images_part_2` do."""
    return len(names) > 1 and len(_patterns(names)) == 1 and not _PARTS.isdisjoint(words(min(names)))


def are_subjects(names: Collection[str]) -> bool:
    """Whether they are like `patient_01` or `P001`."""
    return all(
        (not _SUBJECTS.isdisjoint(said) and len(said) > 1 and (len(said[-1]) == 1 or _has_number(said)))
        or (len(said) == 2 and said[0] in _SHORT_FOR_SUBJECTS and said[1].isdecimal())
        for said in map(words, names)
    )


def are_serial(names: Collection[str], kinds: int) -> bool:
    """Whether they are numbers in so many patterns at most, or hashes."""
    if all(re.fullmatch(r"[0-9a-fA-F-]{8,}", name) for name in names):
        return True
    return all(_has_number(words(name)) for name in names) and len(_patterns(names)) <= kinds


def are_domains(names: Collection[str]) -> bool:
    """Whether they are like `site_a` or `camera2`, or are dates."""
    return all(
        (not _DOMAINS.isdisjoint(words(name)) and len(words(name)) > 1) or _DATE.fullmatch(name)
        for name in names
    )


def are_verdicts(names: Collection[str]) -> bool:
    """Whether they are words that people give to classes, and never to domains."""
    return all(name.lower() in _VERDICTS for name in names)


def has_verdict(names: Collection[str]) -> bool:
    return any(name.lower() in {*_VERDICTS, "good", "bad", "pass", "fail"} for name in names)


def are_styles(names: Collection[str]) -> bool:
    """Whether most say how a picture was made, as `photo` and `art_painting` do."""
    return _mostly_mention(names, _STYLES)


def are_contexts(names: Collection[str]) -> bool:
    """Whether most say how, when or where a picture was made. Some tasks have such classes."""
    return _mostly_mention(names, _STYLES | _SETTINGS)


def _mostly_mention(names: Collection[str], known: set[str]) -> bool:
    said = (
        {form for word in words(name) for form in (word, word.removesuffix("s"), word.removesuffix("es"))}
        for name in names
    )
    return 2 * sum(not known.isdisjoint(each) for each in said) > len(names)


def is_subject_column(name: str) -> bool:
    return _is_column_of(name, _SUBJECTS)


def subject_named_by(title: str) -> str:
    """`patient` for a column such as `patients`, `PatientID` or `anon_patient_id`, and otherwise nothing."""
    said = _singular_words(title)
    things = [word for word in said if word not in _NUMBER_WORDS | {"identifier"}]
    if not things or (len(things) > 1 and said[-1] not in ("id", "uid", "uuid")):
        return ""
    known = _SUBJECTS | PERSONS
    if things[-1] in known:
        return things[-1]
    thing = things[-1].removesuffix("id")
    return thing if thing in known | _NUMBERED_SUBJECTS and not is_bare(title) else ""


def is_bare(title: str) -> bool:
    """True of `study`, but not of `study_id` or `studyid`."""
    said = _singular_words(title)
    return len(said) == 1 and not said[0].endswith("id")


def _singular_words(title: str) -> list[str]:
    said = words(title.replace("IDs", "ID"))
    return [word if word == "series" else re.sub("ies$", "y", word).removesuffix("s") for word in said]


def is_domain_column(name: str) -> bool:
    return _is_column_of(name, _DOMAINS)


def _is_column_of(name: str, things: set[str]) -> bool:
    """True of `patient_id` and `PatientID`, but not of `patient_age`."""
    said = [word for word in words(name) if word not in _NUMBER_WORDS]
    return len(said) == 1 and (said[0] in things or said[0].removesuffix("id") in things)


def is_of_labels(name: str) -> bool:
    """True of a file called `labels`, `train_annotations_v2` or `ground_truth`, but not `label_encoder`."""
    said = [
        word for word in _singular_words(beside_split(name)) if word not in _VERSIONS and not word.isdecimal()
    ]
    return bool(said) and said[-1] in _LABELS


def is_of_classes(name: str) -> bool:
    """True of `classes`, `label_map`, `id2label` and `cat_to_name`."""
    return not _CLASSES.isdisjoint({*words(name), *_singular_words(name)})


def is_of_splits(name: str) -> bool:
    """True of `splits`, `train_list` and `test_patients`, but not of `train_config`."""
    said = {word for word in _singular_words(beside_split(name)) if not word.isdecimal()}
    is_plain = said <= _LISTS | _LABELS | _VERSIONS | _SUBJECTS
    return name.lower() == "setid" or (is_plain and ("split" in said or any(map(split_of, words(name)))))


def is_harmless(name: str) -> bool:
    return not _HARMLESS.isdisjoint({*words(name), *_singular_words(name), "".join(words(name))})


def names_a_grade(title: str) -> bool:
    return not _GRADES.isdisjoint(words(title))


def names_an_occasion(title: str) -> bool:
    return not _OCCASIONS.isdisjoint(words(title))


def names_annotator(title: str) -> bool:
    said = words(title.rpartition(".")[2])
    return not _ANNOTATORS.isdisjoint(said) or said in (("completed", "by"), ("created", "by"))


def names_no_class(part: str) -> bool:
    """True of a part of an image's name such as `IMG`, `left`, `B` or a piece of a hash."""
    said = [
        word for word in words(part) if word not in _IN_FILE_NAMES and (len(word) > 1 or not word.isascii())
    ]
    return not said or any(map(str.isdigit, part)) or bool(re.fullmatch("[a-f]{1,2}", part))


def _has_number(said: Iterable[str]) -> bool:
    return any(map(str.isdecimal, said))


def _patterns(names: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name.casefold()) for name in names}
