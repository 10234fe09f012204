from .finetuning import finetune as finetune
from .prediction.predictor import Predictor as Predictor
from .pretraining import pretrain as pretrain
from .storage.folder import load_model as load_model
from .storage.model import Model as Model
