"""What the names of folders, files and columns say about their purpose."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from nudg.data.listing import SPLIT_NAMES

_SPLIT_WORD = re.compile(rf"({'|'.join(SPLIT_NAMES)}|trainval|eval|evaluation)(?:set|data|images|imgs)?")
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


def _has_number(said: Iterable[str]) -> bool:
    return any(map(str.isdecimal, said))


def _patterns(names: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name.casefold()) for name in names}
