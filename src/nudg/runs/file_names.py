"""The names of the files in a run folder, apart so that reading runs needs no torch."""

SETTINGS = "settings.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
ADAPTATION = "adaptation.json"
FAILURE = "error.txt"
DIVERGED = "diverged"  # Empty. It marks a failure that would only happen again.
CHECKPOINT = "checkpoint"
MODEL = "model"
FIT_PAGE = "fit.html"
SEEN = "seen.npz"
DOMAINBED_RESULTS = "results.jsonl"
DOMAINBED_DONE = "done"
