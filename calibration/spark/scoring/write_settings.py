"""Workers write the output's files only where every setting that could shape them is known.

So the lists here name what is harmless. A setting that nobody thought of has Spark write.
"""

import re
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from calibration.storage.disk import files_at

_SHAPING = r"^(spark\.hadoop\.)?parquet\.|^spark\.sql\.(parquet\.|files\.maxRecords)|umask-mode$"
_HARMLESS = re.compile(
    r"(?i)(spark\.sql\.)?parquet\.(.*(read|pushdown|vectorized|filter\.|committer).*"
    r"|compression\.codec|outputTimestampType|.*RebaseModeInWrite|(merge|respect)\w+"
    r"|binaryAsString|int96\w+|inferTimestampNTZ\.enabled|fs\.optimized\..*)"
    # How S3 is reached, and how quickly.
    r"|fs\.s3a\.(bucket\..*|(access|secret)\.key|session\.token|aws\.credentials\..*|impl.*"
    r"|endpoint.*|path\.style\.access|(connection|threads|retry|attempts|executor|paging|list"
    r"|multipart|fast|buffer|block|committer|vectored|readahead|experimental|prefetch|input|ssl"
    r"|max|directory|change|downgrade|user\.agent|audit|socket|multiobjectdelete|analytics)\b.*)"
)


def unknown(session: SparkSession, folder: str) -> str | None:
    """The first such setting that is not at Hadoop's default, and that workers would not follow."""
    jvm: Any = session._jvm
    defaults = jvm.org.apache.hadoop.conf.Configuration(False)
    defaults.addResource("core-default.xml")

    def changed(conf: Any, pattern: str) -> Iterator[str]:
        for key in conf.getValByRegex(pattern):
            if not _HARMLESS.fullmatch(key) and conf.get(key) != defaults.get(key):
                yield key

    found = [*changed(session._jsparkSession.sessionState().newHadoopConf(), _SHAPING)]
    if (files := files_at(folder)).class_name.endswith(".S3AFileSystem"):
        found += changed(files.settings, r"^fs\.s3a\.")
    return min(found, default=None)
