# A stub can name only what lies below its package, and `xcl.text` offers these too.
from ...explain.attribution import Explainer as Explainer
from ...explain.drift import Drift as Drift
from ...explain.drift import compare as compare
from ...explain.drift import summarize as summarize
from ...explain.student.teachers import Teacher as Teacher
