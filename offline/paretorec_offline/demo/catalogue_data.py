"""Fictional departments, brands, product types and user attributes for the simulated shop."""

from typing import NamedTuple


class Department(NamedTuple):
    name: str
    peak_month: int | None
    """The month of highest demand, from 1 to 12, or None if demand is not seasonal."""
    brands: tuple[str, ...]
    base_prices: dict[str, float]
    """By product type. The order matters: users tend to view each type after the previous one."""


def _parse_department(name: str, peak_month: int | None, brands: str, price_list: str) -> Department:
    """Build a department from space-separated `brands` and a `price_list` such as "Tent 190, Flask 20"."""
    entries = (entry.rsplit(" ", 1) for entry in price_list.split(", "))
    base_prices = {product_type: float(price) for product_type, price in entries}
    return Department(name, peak_month, tuple(brands.split()), base_prices)


DEPARTMENTS = (
    _parse_department(
        "Coffee",
        None,
        "Dawnbrew Cremaline Kettlewick",
        "Espresso Maker 120, Coffee Grinder 55, Bean Canister 16, Milk Jug 14, Espresso Cups 22, Travel Mug 18",
    ),
    _parse_department(
        "Cooking",
        None,
        "Panforge Simmerly Kettlewick",
        "Casserole Dish 70, Frying Pan 42, Utensil Set 19, Cook's Knife 48, Chopping Board 24, Pepper Mill 17",
    ),
    _parse_department(
        "Baking",
        12,
        "Crumbcraft Ovenbright Panforge",
        "Stand Mixer 210, Mixing Bowl 18, Kitchen Scales 23, Cake Tin 15, Cooling Rack 9, Cake Stand 27",
    ),
    _parse_department(
        "Garden",
        5,
        "Sproutside Mossgate Trowelry",
        "Raised Bed 85, Hand Trowel 12, Seed Tray 7, Watering Can 21, Plant Pot 14, Pruning Shears 26",
    ),
    _parse_department(
        "Camping",
        7,
        "Ridgeloft Campwell Fernpeak",
        "Tent 190, Sleeping Bag 80, Camping Mat 38, Lantern 25, Camp Stove 52, Flask 20",
    ),
    _parse_department(
        "Cycling",
        6,
        "Spokewise Velocairn Fernpeak",
        "Helmet 58, Bike Lights 27, Bike Lock 34, Pannier 62, Mini Pump 19, Repair Kit 11",
    ),
    _parse_department(
        "Fitness",
        1,
        "Flexhaus Stridewell Corekin",
        "Yoga Mat 32, Yoga Block 11, Resistance Bands 15, Kettlebell 40, Gym Bag 36, Water Bottle 14",
    ),
    _parse_department(
        "Bedroom",
        11,
        "Loomnest Drowsery Softmoor",
        "Duvet 95, Duvet Cover 54, Pillowcases 18, Wool Throw 60, Bedside Lamp 39, Scented Candle 16",
    ),
    _parse_department(
        "Desk",
        9,
        "Inkfold Papermint Lumadesk",
        "Desk Lamp 46, Desk Tidy 17, Notebook 9, Fountain Pen 35, Bottled Ink 8, Weekly Planner 13",
    ),
    _parse_department(
        "Audio",
        12,
        "Tonewharf Echofield Lumadesk",
        "Turntable 230, Speakers 150, Speaker Stands 45, Record Crate 28, Headphones 90, Headphone Case 15",
    ),
)

COLOURS_BY_STYLE = {
    "Classic": ("Navy", "Ivory", "Burgundy", "Bottle Green"),
    "Minimal": ("White", "Graphite", "Stone", "Matt Black"),
    "Rustic": ("Moss", "Clay", "Oatmeal", "Rust"),
    "Retro": ("Mustard", "Teal", "Coral", "Cherry Red"),
}

AGE_GROUPS = ("18-24", "25-34", "35-49", "50-64", "65+")
HOME_AREAS = ("city", "suburb", "country")
