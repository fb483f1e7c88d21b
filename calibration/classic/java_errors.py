"""The classes in which a classic session raises what its JVM has thrown."""

from py4j.protocol import Py4JJavaError
from pyspark.errors.exceptions.captured import CapturedException

# Unlike pyspark's other errors, these tell of an input or a store, and not of a wrong call.
JAVA_ERRORS: tuple[type[Exception], ...] = (CapturedException, Py4JJavaError)
