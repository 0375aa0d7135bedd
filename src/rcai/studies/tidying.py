from rcai.studies.study import Tidying  # noqa: F401
