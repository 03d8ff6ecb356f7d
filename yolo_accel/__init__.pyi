from yolo_accel.api.outcomes import Metrics as Metrics
from yolo_accel.api.outcomes import TrainedRun as TrainedRun
from yolo_accel.api.outcomes import TrainingError as TrainingError
from yolo_accel.api.training import fit as fit
from yolo_accel.api.training import resume as resume
from yolo_accel.errors import UserError as UserError
from yolo_accel.inference.predictor import Predictor as Predictor
from yolo_accel.inference.predictor import load as load
from yolo_accel.inference.results import Result as Result

__version__: str
