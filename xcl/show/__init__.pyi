from .plots import plot_accuracy_matrix as plot_accuracy_matrix
from .plots import plot_drift as plot_drift
from .plots import plot_explanation as plot_explanation
from .plots import plot_metric as plot_metric
from .plots import plot_words_over_time as plot_words_over_time
from .plots import method_styles as method_styles
