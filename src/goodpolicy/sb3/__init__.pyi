from .callback import CertifyCallback as CertifyCallback
from .checkpoints import load_checkpoint as load_checkpoint
