from . import models as models
from .baselines.idle import Idle as Idle
from .controller import Controller as Controller
from .controller import Method as Method
from .controller import Plan as Plan
from .controller import Range as Range
from .controller import Status as Status
from .controller import Unsupported as Unsupported
from .models import Input as Input
from .models import Problem as Problem
from .models import Signal as Signal
from .models import State as State

__version__: str
