"""The page that says what has gone wrong lately."""

from fastapi import APIRouter, Response

from .view import Still, Words

router = APIRouter()


@router.get("/report")
async def report(view: Still, since: Words = "12h") -> Response:
    return view.page("report", report=await view.services.report.report(since), since=since)
