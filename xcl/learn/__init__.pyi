from .closed_form import ClosedFormHead as ClosedFormHead
from .memory import Memory as Memory
