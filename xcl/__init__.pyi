from . import change as change
from . import explain as explain
from . import text as text
from . import vision as vision
from .core.errors import InputError as InputError
from .core.errors import Notice as Notice
from .core.scores import accuracy_matrix as accuracy_matrix
from .core.scores import significance as significance
from .core.tasks import Pair as Pair
from .core.tasks import Split as Split
from .core.tasks import Stream as Stream
from .core.tasks import Task as Task
from .core.tasks import make_task as make_task

__version__: str
from .learn.loading import load as load
from .learn.loading import results as results
from .show.report import write_report as write_report
from .change.predictions import Decision as Decision
from .change.auditing import Audit as Audit
from .change.auditing import audit as audit
from .change.repair.repairing import repair as repair
from .text.lle.callback import ExplainCallback as ExplainCallback
from .explain.checks import check_explainer as check_explainer
from .vision.learners.checks import check_learner as check_learner
from .show.explorer import explore as explore
from .learn.learner_table import compare_learners as compare_learners
from . import show as show
