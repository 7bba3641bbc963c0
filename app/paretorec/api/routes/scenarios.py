"""Routes for scenarios, which store a list's request fields under a name."""

from typing import Annotated, Any

from fastapi import Body, Path
from pydantic import BaseModel, PlainValidator

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.schemas.fields import Id
from paretorec.schemas.limits import validate_attribute_value
from paretorec.schemas.requests import ListFields
from paretorec.schemas.times import IsoTime
from paretorec.store import scenarios

router = create_router(Access.ADMIN, prefix="/v1/admin/scenarios", tags=["Scenarios"])
SCENARIO_PATH = "/{name:id}"


def _validate_scenario_body(body: Any) -> Any:
    """Return `body` as sent, since validation would replace its times and short forms."""
    ListFields.model_validate(body)
    return validate_attribute_value(body)


ScenarioName = Annotated[Id, Path(examples=["home"])]
ScenarioBody = Annotated[
    dict[str, Any], PlainValidator(_validate_scenario_body, json_schema_input_type=ListFields), Body()
]


class StoredScenario(BaseModel):
    name: str
    fields: dict[str, Any]
    updated_at: IsoTime


@router.get("")
async def list_scenarios(service: ServiceDependency) -> list[StoredScenario]:
    """Return every scenario, sorted by name."""
    return [StoredScenario(**row._asdict()) for row in await service.run_read(scenarios.read_scenarios)]


@router.get(SCENARIO_PATH, responses=errors.document_errors(404))
async def read_scenario(service: ServiceDependency, name: ScenarioName) -> dict[str, Any]:
    """Return the scenario's fields, in the form in which they were stored."""
    return await service.run_read(lambda connection: scenarios.read_scenario_fields(connection, name))


@router.put(SCENARIO_PATH, responses=errors.document_errors(409, 413))
async def set_scenario(service: ServiceDependency, name: ScenarioName, fields: ScenarioBody) -> dict[str, Any]:
    """Create or replace a scenario. The next list from any server uses it."""
    recommender = service.recommender
    await service.run_in_slow_executor(lambda: recommender.validate_list_fields(ListFields.model_validate(fields)))
    await service.run_write(lambda connection: scenarios.write_scenario(connection, name, fields))
    return fields


@router.delete(SCENARIO_PATH, status_code=204, responses=errors.document_errors(404))
async def delete_scenario(service: ServiceDependency, name: ScenarioName) -> None:
    """Delete a scenario. Requests that name it then get 422."""
    await service.run_write(lambda connection: scenarios.delete_scenario(connection, name))
