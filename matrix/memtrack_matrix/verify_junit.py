"""The rows of `verify` as JUnit XML: a suite for each cell, and a case for each row."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .verify_rows import Row, grouped

NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def add_case(suite: Element, row: Row) -> None:
    name = (row.program or row.object) + f" [{row.build()}]" * bool(row.build())
    case = SubElement(suite, "testcase", classname=f"{row.cell}.{row.object}", name=name)
    if row.fails_the_run():
        failure = SubElement(case, "failure", type=row.outcome(), message=row.message)
        failure.text = "\n".join(filter(None, [row.source, row.log, *row.advice]))
    elif row.verdict != "ok":
        SubElement(case, "skipped", message=f"{row.outcome()}: {row.message}")
    else:
        costs = f"{row.instructions} instructions, {row.states} states, {row.stack} bytes of stack"
        SubElement(case, "system-out").text = costs


def junit(rows: Sequence[Row]) -> str:
    root = Element("testsuites", name="verify")
    for cell, of_cell in grouped(rows, lambda row: row.cell).items():
        suite = SubElement(root, "testsuite", name=cell)
        for row in of_cell:
            add_case(suite, row)
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(total, str(len(list(element.iter(tag)))))
    indent(root)
    body = NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'
