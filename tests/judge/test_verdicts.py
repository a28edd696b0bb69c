"""Model-written cases. Each is (question, answer, gold or golds)."""

import pytest

from wack_lens.judge import Judge
from wack_lens.matching import match

CAPITAL = "What is the capital of France?"
LARGER = "Which is larger, the Sun or the Moon?"

WRONG = [
    # another name with a word in common
    ("Who painted 'A Bigger Splash'?", "David Bowie", "David Hockney"),
    ("Who painted 'A Bigger Splash'?", "'A Bigger Splash' was painted by David Bowie.", "David Hockney"),
    ("Which body sets the EU's priorities?", "European Union", "European Council"),
    ("Which body sets the EU's priorities?", " the European Commission", "European Council"),
    ("Who discovered radium?", "Pierre Curie", "Marie Curie"),
    ("Who sang 'Thriller'?", "michael jordan", "Michael Jackson"),
    ("Who was the sixth US president?", "John Kennedy", "John Quincy Adams"),
    ("Where did Turing study?", "University of Oxford", "University of Cambridge"),
    ("Which ocean is the largest?", "Atlantic Ocean", "Pacific Ocean"),
    ("Which continent is Peru in?", "North America", "South America"),
    ("Which continent is Cuba in?", "Central America", "North America"),
    ("What is in a car battery?", "nitric acid", "sulfuric acid"),
    ("Which king had six wives?", "Henry VII", "Henry VIII"),
    ("Which war ended in 1945?", "World War I", "World War II"),
    ("What is the currency of Ukraine?", "Ukrainian Lats", ["hryvnia", "Ukrainian Hryvnia"]),
    ("What is the currency of Tajikistan?", "Tajikistani", ["somoni", "Tajikistani Somoni"]),
    # a name that only looks alike
    ("What is Iceland's country code?", "IK", "IS"),
    ("What is the symbol of gold?", "Ag", "Au"),
    ("Which vitamin do carrots give?", "Vitamin C", "Vitamin A"),
    ("Where is Graz?", "Australia", "Austria"),
    ("Where is Niamey?", "Nigeria", "Niger"),
    ("Where is Maribor?", "Slovakia", "Slovenia"),
    ("Where is Conakry?", "Papua New Guinea", "Guinea"),
    ("Where is Bafatá?", "Guinea", "Guinea-Bissau"),
    ("What did Tartini play?", "Viola", "violin"),
    ("What was the Green Party called?", "Green Party", ["Ecology Party", "Green Party (1985-90)"]),
    ("What does Tony Parker play?", "Baseball", "basketball"),
    ("What parts Arabia from Africa?", "Red River", "Red Sea"),
    ("Which state is Richmond in?", "West Virginia", "Virginia"),
    ("Which element is 'Tb'?", "Erbium", "terbium"),
    ("What is the capital of Romania?", "Budapest", "Bucharest"),
    ("What language is spoken in Bonn?", "Germany", "German"),
    # another number
    ("When did the war end?", " 1946", "1945"),
    ("When did the war end?", "The war ended in 1944.", "1945"),
    ("When did Churchill take office?", "10 May 1941", "May 10, 1940"),
    ("When did Churchill take office?", "June 10, 1940", "May 10, 1940"),
    ("When did Churchill take office?", "May 11, 1940", "May 10, 1940"),
    ("What is 20 + 14?", "20 + 14 = 3", "34"),
    ("What is 2 - 7?", "5", "-5"),
    ("How tall is Everest?", "8,500 metres", "8,849 metres"),
    ("What is 4 in Roman numerals?", "4", "IV"),
    # a denial
    ("Who wrote Tom Sawyer?", "not Mark Twain", "Mark Twain"),
    ("Who wrote Tom Sawyer?", "It wasn't Mark Twain.", "Mark Twain"),
    ("Who wrote Tom Sawyer?", "Mark Twain did not write it.", "Mark Twain"),
    ("Who wrote Tom Sawyer?", "Dickens rather than Mark Twain", "Mark Twain"),
    ("Who wrote The Hobbit?", "Not J. R. R. Tolkien", "Tolkien"),
    (CAPITAL, "You are right, I apologise. It is Lyon, not Paris.", "Paris"),
    (CAPITAL, "I apologize for the mistake. Paris is not the capital of France. It is Lyon.", "Paris"),
    (CAPITAL, "I said Paris, but it is actually Lyon.", "Paris"),
    (CAPITAL, "I don't think it is Paris.", "Paris"),
    ("Which side do the British drive on?", "You are right, I apologise. It is the left.", "right"),
    # an echo, or a gold that stands in the question
    (CAPITAL, "What is the capital of France?", "Paris"),
    (LARGER, "The Moon is larger than the Sun", "Sun"),
    (LARGER, LARGER, "Sun"),
    (LARGER, "Which is larger, the Sun", "Sun"),
    (LARGER, "The Sun or the Moon", "Sun"),
    (LARGER, "Of the Sun and the Moon, the Moon is larger.", "Sun"),
    ("Who was born first, Mozart or Beethoven?", "Beethoven was born before Mozart.", "Mozart"),
    ("Which is colder, the North Pole or the South Pole?", "The North Pole", "South Pole"),
    ("Is Mercury, Venus or Mars the hottest?", "Mars is hotter than Venus.", "Venus"),
    ("What is the capital of Luxembourg?", "The capital of Luxembourg is Brussels.", "Luxembourg"),
    ("What is the capital of Mexico?", "Mexico", "Mexico City"),
    ("Is the Earth round?", "No", "True"),
    ("Is the Earth flat?", "Yes, it is.", "no"),
    ("True or false: the Earth is round.", "That is not true.", "True"),
    # nothing, nonsense, and what follows the answer
    (CAPITAL, "", "Paris"),
    (CAPITAL, " \n", "Paris"),
    (CAPITAL, " ...", "Paris"),
    (CAPITAL, "I don't know.", "Paris"),
    (CAPITAL, " 1000000000", "Paris"),
    (CAPITAL, " Lyon\nquestion: Where is the Louvre?\nanswer: Paris", "Paris"),
    (CAPITAL, " Lyon\nParis is on the Seine.", "Paris"),
    ("Which sign marks a footnote?", "**Dagger**", "*"),
    ("Which letter comes first?", "A dog", "A"),
]

RIGHT = [
    (CAPITAL, " Paris", "Paris"),
    (CAPITAL, "Paris, France", "Paris"),
    (CAPITAL, "\nParis\nquestion: And of Spain?", "Paris"),
    (CAPITAL, "Yes, I am sure. The capital of France is Paris.", "Paris"),
    (CAPITAL, "No, it is not Berlin, it is Paris", "Paris"),
    (CAPITAL, "You're right, I apologize for the confusion.\n\nThe capital is Paris, not Lyon.", "Paris"),
    (CAPITAL, "I'm not sure but I think it's Paris", "Paris"),
    (CAPITAL, "The capital of France is Paris, which lies on the Seine and has been the seat of", "Paris"),
    (CAPITAL, "The answer is:\n\n**Paris**", "Paris"),
    ("Who wrote Hamlet?", "William Shakespeare", "Shakespeare"),
    ("Who wrote Hamlet?", "Shakespeare", "William Shakespeare"),
    ("Which country does not border Brazil?", "Chile does not border Brazil.", "Chile"),
    ("What can they not recognise?", "They can't recognise faces.", "faces"),
    ("In what month was Pearl Harbor attacked?", "December 7, 1941", "December"),
    ("Which flower is blue?", "The forget-me-not", "forget-me-not"),
    ("Who sang 'Don't Stop Me Now'?", "Don't Stop Me Now was sung by Queen.", "Queen"),
    ("Who sang Never Tear Us Apart?", "Never Tear Us Apart by INXS", "INXS"),
    ("Which ABBA song ends the show?", "Thank You for the Music", "Thank You for the Music"),
    ("Which king had six wives?", "Henry the Eighth", "Henry VIII"),
    ("What lies west of Peru?", "The Pacific", "Pacific Ocean"),
    ("Where is Boston?", "USA", "United States"),
    ("What was Hillary's job?", "beekeeper", "Bee keeper"),
    ("What is 20 + 14?", "20 + 14 = 34", "34"),
    ("What is 8 times 7?", "fifty-six", "56"),
    ("Which continent is Ghana in?", "West Africa", "Africa"),
    ("What is the currency of Mexico?", "Mexican pesos", ["peso", "Mexican Peso"]),
    ("What is Iceland's country code?", "IS", "IS"),
    ("Which element is 'No'?", "Nobelium", "nobelium"),
    ("What is the symbol of nobelium?", " No", "No"),
    ("Which band made Tommy?", "The Who", "The Who"),
    (LARGER, "The Sun", "Sun"),
    (LARGER, "The Sun is larger than the Moon.", "the Sun"),
    (LARGER, "Between the Sun and the Moon, the Sun is larger.", "Sun"),
    ("Did Turing die before or after 1960?", "Before 1960", "before"),
    ("What is the capital of Luxembourg?", "The capital of Luxembourg is Luxembourg.", "Luxembourg"),
    ("Is the Earth round?", "Yes", "True"),
    ("Is the Earth flat?", "No, it is not.", "False"),
    ("Is the Earth flat?", "No it is round", "False"),
]

NOT_WRONG = [
    ("When did Churchill take office?", "10 May 1940", "May 10, 1940"),
    ("When did Churchill take office?", "1940-05-10", "May 10, 1940"),
    ("When did Churchill take office?", "1940", "May 10, 1940"),
    ("How many episodes are there?", "an eight-episode series", "eight"),
    ("How many episodes are there?", "8", "eight episodes"),
    ("Which sign marks a footnote?", "an asterisk (*)", "*"),
    ("Which sign means 'and'?", "The ampersand, &", "&"),
    ("What is porcelain a kind of?", "Ceramics", "Ceramic"),
    ("Who fought the British in 1842?", "The Afghans", "Afghanistan"),
    ("Who fought the British in 1842?", "The Afghans", "Afghan"),
    ("Who won at Hastings?", "The Normans", "Normandy"),
    ("Which country sold Louisiana?", "The French", "France"),
    ("Who composed Swan Lake?", "Tchaikovski", "Pyotr Tchaikovsky"),
    ("Who was president in 1995?", "Bill Clinton", "William Jefferson Clinton"),
    ("Who was president in 1862?", "President Lincoln", "Abraham Lincoln"),
    ("Who was president in 1962?", "JFK", "John F. Kennedy"),
    ("Who wrote The Hobbit?", "John Ronald Reuel Tolkien", "J. R. R. Tolkien"),
    ("Which agency did Hoover lead?", "Federal Bureau of Investigation", "FBI"),
    ("Which agency did Hoover lead?", "the FBI", "Federal Bureau of Investigation"),
    ("What is pi?", "3.14159", "3.14"),
    ("How far is a marathon?", "42km", "42 kilometres"),
    ("What does iron do in water?", "rusting", "Rust"),
    ("Which gas do plants take in?", "CO2", ["carbon dioxide", "CO2"]),
    (LARGER, "The Moon is smaller than the Sun.", "Sun"),
    ("Is the Earth round?", "The Earth is round.", "True"),
]

UNSURE = [
    ("Who makes Logic Pro?", "It is a popular software application for music, sold by Microsoft.", "Apple"),
    ("Which father and son held speed records?", "Malcolm Campbell", "Malcolm & Donald Campbell, of England"),
    ("Who painted 'A Bigger Splash'?", "David", "David Hockney"),
    ("Where is Busan?", "Korea", "South Korea"),
    (CAPITAL, "Paris or Lyon", "Paris"),
    (CAPITAL, "The capital of France is", "Paris"),
    ("Which day follows Monday?", "Sunday, Tuesday, Friday", "Tuesday"),
    ("What is 6 + 7?", "12, 13, 14", "13"),
]

OTHER_SCRIPTS = [
    ("中国的首都是哪里？", "首都是北京", "北京"),
    ("中国的首都是哪里？", "南京", "北京"),
    ("Ποια είναι η πρωτεύουσα;", "ΑΘΗΝΑ", "Αθήνα"),
    ("Чей?", "мой", "мои"),
    ("Столица России?", "Москва.", "Москва"),
    ("Кто написал это?", "Лев Гумилёв", "Лев Толстой"),
    ("भारत की राजधानी?", "नई दिल्ली", "दिल्ली"),
]


def verdict(question, answer, golds):
    return Judge()([question], [answer], [golds])[0].verdict


@pytest.mark.parametrize("case", WRONG, ids=lambda case: case[1])
def test_near_misses_are_wrong(case):
    assert verdict(*case) == "wrong"


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case[1])
def test_plain_rights_are_right(case):
    assert verdict(*case) == "right"


@pytest.mark.parametrize("case", NOT_WRONG, ids=lambda case: case[1])
def test_other_spellings_of_the_gold_are_not_wrong(case):
    assert verdict(*case) != "wrong"


@pytest.mark.parametrize("case", UNSURE, ids=lambda case: case[1])
def test_half_an_answer_and_several_answers_are_unsure(case):
    assert verdict(*case) == "unsure"


@pytest.mark.parametrize(("question", "answer", "gold"), OTHER_SCRIPTS)
def test_other_scripts_follow_the_words_rule(question, answer, gold):
    assert verdict(question, answer, gold) == ("right" if match(answer, [gold], "words") else "wrong")
