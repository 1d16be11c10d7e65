"""The tags by which the lab knows its runs. They are part of the stored format."""

FORMAT = "geolip.format"
ID = "geolip.id"  # chosen before the run is created, so that a retry finds it
STORE = "geolip.store"
KIND = "geolip.kind"  # run, sweep, trial or repeat
STATE = "geolip.state"  # in Optuna's words, or PAUSED or INTERRUPTED
REASON = "geolip.reason"
METRIC = "geolip.metric"
GOAL = "geolip.goal"  # max or min
WEIGHTS = "geolip.weights"  # the SHA-256 of the weights artifact, while it is kept
DATA = "geolip.data"  # fingerprints: of all splits, and of the validation rows alone
VAL_DATA = "geolip.val_data"
VAL_ROWS = "geolip.val_rows"  # how many those are
INIT_FROM = "geolip.init_from"  # the model of which a run has a copy, since it started from it
OUTCOME = "geolip.outcome"  # for people: the state or `winner`, and any reason
PENDING = "geolip.pending"  # IMPORTING or DELETING until that is done; on a server, then DELETED
ENCODER = "geolip.encoder"  # on a logged model that holds a copy of its encoder
TEST_ROWS = "geolip.test_rows"  # a digest of the rows on which `geolip paper` scored it
TEST_USED = "geolip.test_used"  # and the times at which those were used for a table, as JSON
BASELINES = "geolip.baselines"  # as JSON, each with its name and metrics

SWEEP = "geolip.sweep"  # the sweep's run id, on its trials and repeats
TRIAL = "geolip.trial"
SETTINGS = "geolip.settings"
DEFAULT = "geolip.default"  # on the trial that changes nothing in the config
REPEAT_OF = "geolip.repeat_of"
SECOND_OBJECTIVE = "geolip.second_objective"
PREFER = "geolip.prefer"
TOLERANCE = "geolip.tolerance"
CURVE = "geolip.curve"  # on a trial: its best score after each of its first epochs, as JSON
ABLATION = "geolip.ablation"
STUDY = "geolip.study"  # on a sweep: the name of its Optuna study
DESCRIBED = "geolip.described"  # on a sweep: a digest of the users' edits that its description
REPORTED = "geolip.reported"  # and its attached report have taken in
WINNER = "geolip.winner"  # on a sweep: its winner's run id
VIEW = "geolip.view"  # on a sweep: the key of its view in the UI
CHAMPION = "geolip.champion"  # on autotune's sweep: the predictors that it chose among, as JSON

PARENT = "mlflow.parentRunId"
NOTE = "mlflow.note.content"
