import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.errors import InputError
from scheduler.formats.prices import Offer, parse_prices
from scheduler.formats.text_files import read_text

HEADER = "gpu_type,price,gpus_per_server,server_price,cpus,memory_gb,available\n"
CLEAN = HEADER + "rtx 4090,1599,4,6500.5,32,1024,16\nv100,899,,,,,0\n"
OFFERS = [Offer(0, "rtx 4090", 1599, 4, 6500.5, 32, 1024, 16), Offer(0, "v100", 899, available=0)]


def parse(text):
    return parse_prices(Path("prices.csv"), text)


@pytest.mark.parametrize(
    ("text", "currency"),
    [
        (CLEAN, ""),
        (CLEAN.upper().replace("1599", "1.599E+03"), ""),
        (CLEAN + "Total,2498,,6500.5,,,16\n", ""),
        (CLEAN + ",2498,,,,,\n", ""),
        (CLEAN.replace("\n", "\n,USD,,USD,,GB,\n", 1), "USD"),
        (HEADER + 'RTX 4090,"$1,599",4,"6,500.50 USD",32,"1,024",16\nV100,$899,,$ -,,,0\n', "$"),
        (
            "\ufeffAngebot Mai;;\r\n\r\nNr;GPU type;Price (EUR);GPUs/server;Server price € (net);"
            "CPUs;RAM (GB);Available;Shop\r\n1;RTX  4090;1.599,-;4;6.500,50 €;32;1.024 GB;16;A\r\n"
            ";;;\r\n2;V100;899,00;;;;;0;B\r\nSumme;;2.498,00\r\n",
            "EUR",
        ),
    ],
)
def test_a_spreadsheets_list_gives_the_clean_files_offers(tmp_path, text, currency):
    (tmp_path / "prices.csv").write_bytes(text.encode())
    prices = parse(read_text(tmp_path / "prices.csv"))
    assert [replace(offer, row=0) for offer in prices.offers] == OFFERS
    assert (prices.currency, prices.is_hourly) == (currency, False)


@pytest.mark.parametrize(
    ("delimiter", "cells", "first"),
    [
        (",", ['"1,599"'], 1599),
        (",", ['"35,000"', "150"], 35000),
        (",", ['"1,599"', '"0,526"'], 1.599),
        (",", ["1.599", '"899,50"'], 1599),
        (",", ["3.673", "0.526"], 3.673),
        (",", ["$3.673"], 3.673),
        (",", ["$3.673/hr"], 3.673),
        (";", ["1.599", "1.299,-"], 1599),
        (";", ["1.599 €"], 1599),
        (";", ["$1,599"], 1599),
        (";", ["1,599", "0,5"], 1.599),
        (";", ["CHF 1'599.–"], 1599),
        ("\t", ["1\u202f599,00 zł"], 1599),
    ],
)
def test_the_rest_of_the_list_settles_a_price_that_reads_two_ways(delimiter, cells, first):
    text = f"gpu_type{delimiter}price\n" + "".join(f"t4{delimiter}{cell}\n" for cell in cells)
    assert parse(text).offers[0].price == first


@pytest.mark.parametrize(("mark", "price"), [("point", 1.599), ("comma", 1599)])
def test_a_stated_decimal_mark_overrules_every_other_sign(mark, price):
    text = f"decimal={mark}\ngpu_type;price\nt4;1.599 €\nk80;400 €\n"
    assert parse(text).offers[0].price == price


@pytest.mark.parametrize("currency", ["₹", "R$", "CA$", "SEK", "CZK", "zł", "kr", "円"])
def test_a_currency_is_any_sign_or_code(currency):
    prices = parse(f"gpu_type,price\nt4,{currency}900\nk80,400 {currency}\n")
    assert ([offer.price for offer in prices.offers], prices.currency) == ([900, 400], currency)


@pytest.mark.parametrize(
    "text", ["gpu_type,price\nt4,$2.49/h\n", "gpu_type,price_usd_per_hour\nt4,2.49\n"]
)
def test_a_list_may_say_that_it_is_per_hour(text):
    prices = parse(text)
    assert (prices.offers[0].price, prices.is_hourly) == (2.49, True)


def test_a_row_that_describes_a_server_is_a_server_of_one_gpu():
    text = "gpu_type,price,server_price,cpus,server_power_w\nt4,0,90,,\nt4,5,,8,\nt4,5,,,1.200 W\n"
    assert parse(text + "t4,5,0,0,\n").offers == (
        Offer(2, "t4", 0, 1, server_price=90),
        Offer(3, "t4", 5, 1, cpus=8),
        Offer(4, "t4", 5, 1, server_power_w=1200),
        Offer(5, "t4", 5),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu_type;price\nt4;1.599\n", r"row 2: price '1\.599' could be 1\.599 or 1599"),
        ("gpu_type;price\nt4;1,599\n", "row 2: .* could be"),
        ("gpu_type,price\nt4,1.599\n", "row 2: .* could be"),
        ("gpu_type,price\nk80,400\nt4,1.599\n", "row 3: .* could be"),
        ("gpu_type,price\nk80,899.99\nt4,1.599\n", "row 3: .* could be"),
        ("gpu_type;price\nk80;899,99\nt4;1,599\n", "row 3: .* could be"),
        ("gpu_type;price\nk80;400\nt4;1.599\n", "row 3: .* could be .* decimal=comma"),
        ("gpu_type,price\nk80,2\nt4,3.673\n", "row 3: .* could be .* decimal=point"),
        ("gpu_type,price\nt4,5 K€\n", "row 2: .* write it out in digits"),
        ("gpu_type,price\nt4,5 K$\n", "row 2: .* write it out in digits"),
        ("gpu_type,price\nt4,5 TSD\n", "row 2: .* write it out in digits"),
        ("gpu_type,price\nt4,5万円\n", "row 2: .* write it out in digits"),
        ("gpu_type,price,server cost cad\nt4,2,3\n", "rename it to server_price"),
        ("gpu_type,price,available\nt4,15,000\n", "row 2: '15,000' looks like one price"),
        ("gpu_type,price,note\nt4,$1,599,\n", "row 2: .* looks like one price"),
        ("Prices in thousands\ngpu_type,price\nt4,2\n", "row 1: .* out in full"),
        ("gpu_type,price\n,k€\nt4,2\n", "row 2: price 'k€' is not a number"),
        ("gpu_type\tprice\nt4\t1.599\nk80\t5\n", "row 2: .* could be"),
        ("gpu_type,price (k€)\nt4,2\n", "no column named price"),
        ("gpu_type,price,server price (list)\nt4,2,3\n", "rename it to server_price"),
        ("gpu_type,price (EUR),price (USD)\nt4,2,3\n", "price is there twice"),
        ("gpu_type,price\nt4,$5\nk80,5 €\n", r"row 3: .* € and the \$ of row 2"),
        ("gpu_type,price (EUR)\nt4,$5\n", "row 2: .* mixes currencies"),
        ("gpu_type,price,currency\nt4,$5,USD\nk80,$5,CAD\n", "row 3: .* mixes currencies"),
        ("gpu_type,price\nt4,$2.49/h\nk80,$900\n", "row 3: .* per hour"),
        ("gpu_type,price\nt4,$900/month\n", "row 2: .* is not a number"),
        ("gpu_type,price\nt4,-$5\n", "row 2: .* is negative"),
        ("gpu_type,price\nt4,N/A\n", "row 2: 't4' has no price"),
        ("gpu_type,price\nt4,0\n", "row 2: price must be above 0"),
        ("gpu_type,price\nt4,5\n,5\n", "row 3: gpu_type is empty"),
        (HEADER, "no prices"),
        (HEADER + "t4,5,128\n", "row 2: gpus_per_server '128' is above 64"),
        (HEADER + "t4,5,0,900\n", "row 2: gpus_per_server must be above 0"),
        pytest.param(HEADER + "t4,5\n" * 501, "row 502: .* at most 500", id="too long"),
    ],
)
def test_a_bad_list_is_refused_with_the_row_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


@given(
    cents=st.lists(st.integers(100, 90_000).map(lambda whole: whole * 100), min_size=1, max_size=4)
    | st.lists(st.integers(1, 9_000_000), min_size=1, max_size=4),
    style=st.sampled_from([(",", ",."), (";", ".,"), (";", " ,"), (";", "'."), ("\t", ".,")]),
    form=st.sampled_from(["{}", "€{}", "{} €", "EUR {}", "{} kr."]),
)
def test_a_formatted_price_is_read_exactly_or_refused_as_ambiguous(cents, style, form):
    delimiter, marks = style
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
    writer.writerow(["GPU type", "Price"])
    for amount in cents:
        digits = f"{amount / 100:,.2f}".removesuffix(".00").translate(str.maketrans(",.", marks))
        writer.writerow(["t4", form.format(digits)])
    try:
        offers = parse(stream.getvalue()).offers
    except InputError as error:
        assert "could be" in str(error)
        assert all(amount % 100 == 0 for amount in cents) or min(cents) < 1000
    else:
        assert [offer.price for offer in offers] == [amount / 100 for amount in cents]
