"""Runs as JUnit XML, the format that CI systems display."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from . import Result, Run
from .provenance import Provenance

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit_xml(runs: Sequence[Run], provenance: Provenance) -> str:
    root = ElementTree.Element("testsuites", name="kernelproof")
    everything = []
    for run in runs:
        results = list(run.results)
        if all(result.status == "skipped" for result in results):  # CI would show that as a pass
            results.append(Result("at least one case ran", "error", reason="nothing ran"))
        suite = ElementTree.SubElement(root, "testsuite", _totals(results), name=run.title)
        suite.set("timestamp", provenance.started.removesuffix("+00:00"))  # JUnit's schema has no time zones.
        properties = ElementTree.SubElement(suite, "properties")
        for name, value in (provenance.properties() | ({"node_version": run.version} if run.version else {})).items():
            ElementTree.SubElement(properties, "property", name=name, value=value)
        for result in results:
            attributes = {"name": result.name, "classname": run.title, "time": f"{result.seconds:.3f}"}
            case = ElementTree.SubElement(suite, "testcase", attributes)
            if result.status != "pass":
                tag = "failure" if result.failed else result.status
                ElementTree.SubElement(case, tag, message=result.summary).text = result.text
        everything += results
    root.attrib.update(_totals(everything))
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _totals(results: Sequence[Result]) -> dict[str, str]:
    return {
        "tests": str(len(results)),
        "failures": str(sum(result.failed for result in results)),
        "errors": str(sum(result.status == "error" for result in results)),
        "skipped": str(sum(result.status == "skipped" for result in results)),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
