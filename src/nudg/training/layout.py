"""The names of the files in a run folder, apart so that reading runs needs no torch."""

SETTINGS = "settings.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
FAILURE = "error.txt"
MODEL = "model"
DOMAINBED_RESULTS = "results.jsonl"
DOMAINBED_DONE = "done"
