"""Model-written conversations for tuning the demo. None has the README's tool or city."""

import json
import random
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

_CITIES = ["Lima", "Cairo", "Tokyo", "Berlin", "Madrid", "Dublin", "Seoul", "Boston", "Vienna"]
_WORDS = ["apple", "river", "guitar", "window", "garden", "bread", "planet", "coffee", "tiger"]
_FIRMS = ["Acme", "Globex", "Initech", "Contoso", "Fabrikam", "Northwind"]
# name, description, argument, its values, questions, result key, the sentence that reports it
_TOOLS = [
    ("get_population", "Get the population of a city", "city", _CITIES,
     ["How many people live in {}?", "What is the population of {}?"],
     "thousands", "The population of {} is {} thousand."),
    ("get_humidity", "Get the current humidity in a city", "location", _CITIES,
     ["How humid is it in {}?", "What's the humidity in {} today?"],
     "humidity", "The humidity in {} is {} percent."),
    ("find_hotels", "Find hotels in a city", "city", _CITIES,
     ["Find me a hotel in {}.", "I need a place to stay in {}."],
     "hotels", "In {} there are {} hotels."),
    ("stock_price", "Look up the price of a stock", "company", _FIRMS,
     ["What is {} trading at?", "Tell me the stock price of {}."],
     "price", "The price of {} is {} dollars."),
    ("count_stock", "Count the items in the warehouse", "item", _WORDS,
     ["How many units of {} do we have?", "Check the warehouse for {}."],
     "count", "The count for {} is {}."),
    ("search", "Search the web", "query", _WORDS,
     ["Search for {}.", "Can you look up {} online?"],
     "results", "The search for {} found {} results."),
    ("wind_speed", "Get the wind speed in a city", "city", _CITIES,
     ["Is it windy in {}?", "What is the wind like in {}?"],
     "knots", "The wind in {} is {} knots."),
]  # fmt: skip
_CHAT = [
    ("Hello!", "Hello! How can I help you today?"),
    ("Thank you.", "You're welcome!"),
    ("Who are you?", "I am a small AI assistant."),
    ("What is 2 + 3?", "2 + 3 is 5."),
    ("What is the capital of Italy?", "The capital of Italy is Rome."),
    ("Name a large animal.", "The elephant is a large animal."),
    ("What colour is grass?", "Grass is green."),
    ("Who wrote Hamlet?", "William Shakespeare wrote Hamlet."),
    ("How many days are in a week?", "There are seven days in a week."),
    ("Say good morning in French.", "Good morning in French is bonjour."),
    ("Why do we sleep?", "We sleep so that the body and the brain can rest."),
    ("Tell me a joke.", "Why did the chicken cross the road? To get to the other side."),
]


def conversations(rng: random.Random) -> Iterator[tuple[list[Json], list[Json]]]:
    """Endless pairs of messages and tools."""
    while True:
        offered = rng.sample(_TOOLS, rng.choice([1, 1, 1, 2]))
        tools = [_definition(rng, *tool[:3]) for tool in offered]
        system = [{"role": "system", "content": "You are a helpful assistant."}]
        opening = system if rng.random() < 0.2 else []
        if rng.random() < 0.35:
            question, answer = rng.choice(_CHAT)
            turns = [
                {"role": "user", "content": question},
                {"role": "assistant", "content": answer},
            ]
            yield opening + turns, tools if rng.random() < 0.5 else []
            continue
        name, _, argument, values, questions, key, sentence = rng.choice(offered)
        value, number = rng.choice(values), rng.randint(2, 99)
        function = {"name": name, "arguments": json.dumps({argument: value})}
        result = rng.choice([json.dumps({key: number}), f"{number} {key}", f"{key}: {number}"])
        exchange: list[Json] = [
            {"role": "user", "content": rng.choice(questions).format(value)},
            {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "function": function}]},
            {"role": "tool", "tool_call_id": "abcdefghi", "content": result},
            {"role": "assistant", "content": sentence.format(value, number)},
        ]
        yield opening + exchange, tools


def _definition(rng: random.Random, name: str, description: str, argument: str) -> Json:
    parameters: Json = {"type": "object", "properties": {argument: {"type": "string"}}}
    if rng.random() < 0.7:
        parameters["required"] = [argument]
    description = rng.choice([description, description + ".", ""])
    return {"function": {"name": name, "description": description, "parameters": parameters}}
