# A stub can name only what lies below its package, and `xcl.text` offers this too.
from ...core.tasks import Pair as Pair
