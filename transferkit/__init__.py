"""From a folder of labelled examples to a fine-tuned model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from transferkit.analysis.abstention import Abstention as Abstention
    from transferkit.analysis.audit import Audit as Audit
    from transferkit.analysis.calibration import Calibration as Calibration
    from transferkit.analysis.comparison import Comparison as Comparison
    from transferkit.analysis.curve import Curve as Curve
    from transferkit.analysis.detection import PrecisionRecall as PrecisionRecall
    from transferkit.analysis.diagnosis import Diagnosis as Diagnosis
    from transferkit.analysis.diagnosis import diagnose as diagnose
    from transferkit.analysis.label_check import LabelCheck as LabelCheck
    from transferkit.analysis.metrics import Metrics as Metrics
    from transferkit.analysis.mistakes import ErrorAnalysis as ErrorAnalysis
    from transferkit.analysis.monitoring import Drift as Drift
    from transferkit.analysis.picking import Suggestions as Suggestions
    from transferkit.analysis.validation import ValidationCurve as ValidationCurve
    from transferkit.api.comparing import compare as compare
    from transferkit.api.fitting import fit as fit
    from transferkit.api.model import Export as Export
    from transferkit.api.previews import preview as preview
    from transferkit.api.run import Run as Run
    from transferkit.api.run import load as load
    from transferkit.api.scripts import save_run as save_run
    from transferkit.api.synthesizing import synthesize as synthesize
    from transferkit.api.weights import fetch as fetch
    from transferkit.cluster.jobs import jobs as jobs
    from transferkit.cluster.submitting import submit as submit
    from transferkit.errors import DataWarning as DataWarning
    from transferkit.errors import TransferkitError as TransferkitError
    from transferkit.models.backbone import Backbone as Backbone
    from transferkit.models.loading import backbone as backbone
    from transferkit.predictions import Predictions as Predictions
    from transferkit.recipe import Recipe as Recipe
    from transferkit.report.page import Report as Report
    from transferkit.serving.operating import serve as serve
    from transferkit.serving.operating import switch as switch
    from transferkit.studies.bias_variance import BiasVariance as BiasVariance
    from transferkit.studies.learning_curve import LearningCurve as LearningCurve
    from transferkit.training.datamodule import DataModule as DataModule
    from transferkit.training.module import TransferModel as TransferModel

# torch and Lightning take seconds to import, so each name is imported when it is first used.
_HOMES = {
    "Abstention": "analysis.abstention",
    "Audit": "analysis.audit",
    "Backbone": "models.backbone",
    "BiasVariance": "studies.bias_variance",
    "Calibration": "analysis.calibration",
    "Comparison": "analysis.comparison",
    "Curve": "analysis.curve",
    "DataModule": "training.datamodule",
    "DataWarning": "errors",
    "Diagnosis": "analysis.diagnosis",
    "Drift": "analysis.monitoring",
    "ErrorAnalysis": "analysis.mistakes",
    "Export": "api.model",
    "LabelCheck": "analysis.label_check",
    "LearningCurve": "studies.learning_curve",
    "Metrics": "analysis.metrics",
    "PrecisionRecall": "analysis.detection",
    "Predictions": "predictions",
    "Recipe": "recipe",
    "Report": "report.page",
    "Run": "api.run",
    "Suggestions": "analysis.picking",
    "TransferModel": "training.module",
    "TransferkitError": "errors",
    "ValidationCurve": "analysis.validation",
    "backbone": "models.loading",
    "compare": "api.comparing",
    "diagnose": "analysis.diagnosis",
    "fetch": "api.weights",
    "fit": "api.fitting",
    "jobs": "cluster.jobs",
    "load": "api.run",
    "preview": "api.previews",
    "save_run": "api.scripts",
    "serve": "serving.operating",
    "submit": "cluster.submitting",
    "switch": "serving.operating",
    "synthesize": "api.synthesizing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'transferkit' has no attribute {name!r}")
    return getattr(import_module(f"transferkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
